"""`rgm example`."""

import json
import shlex
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import click

from rgm.cli.commands.explain import explain
from rgm.cli.commands.init import init
from rgm.cli.commands.predict import predict
from rgm.cli.commands.quantize import quantize
from rgm.cli.commands.test import test
from rgm.cli.commands.train import train
from rgm.cli.flags.model import ModelFlags
from rgm.cli.flags.parsing import PATH, POSITIVE, command, switch
from rgm.cli.terminal import note, say

COPY_ONLY = ("dialogue", "tutorial", "configs")
STARTS = {  # where to start in an example that has no config.py
    "baskets": "Its purchases.sql says what train.csv and test.csv hold, and whose data it is.",
    "tutorial": "Start with `rgm init visits.csv --label admitted` there.",
    "configs": "Each config starts by saying what data it reads.",
}
HOUSEHOLD = "125"  # the test household whose predictions the baskets example shows


@command
@click.argument("name", type=click.Choice(["baskets", "tagger", "nested_rnn", "adapter", *COPY_ONLY]), default="tagger")
@click.option("--folder", type=PATH, metavar="DIR", help="A new or empty folder. By default, NAME-example.")
@click.option("--num_passes", type=POSITIVE, metavar="N", help="Train for N passes, in place of the example's own.")
@switch("--copy_only", help="Write the example's files, and do not run it.")
def example(name: str, folder: Path | None, num_passes: int | None, copy_only: bool) -> None:
    """Copy an example into a folder, and run it.

    \b
      baskets     A household's next basket, and whether it will redeem a coupon and why, on real purchases.
      tagger      Parts of speech from characters > word > sentence, on real data. The default.
      nested_rnn  The classic nested RNN with a print_layer, on a tiny sample.
      adapter     Fine-tuning a frozen int4 model with a low-rank adapter, on made-up data.
      dialogue    Dialogue acts. It is only copied, since you supply its data.
      tutorial    The tutorial's made-up clinic visits, only copied.
      configs     Tuned configs for tagging, dialogues, reviews, speech frames and spelling, only copied.
    """
    from rgm.layers.config.examples import copy_example

    folder = copy_example(name, folder)
    note(f"The example is in {folder}. {STARTS.get(name, 'Start with its config.py.')}")
    if copy_only or name in COPY_ONLY:
        return
    passes = [f"--num_passes={num_passes}"] if num_passes else []
    runs = {"baskets": _run_baskets, "tagger": _run_tagger, "nested_rnn": _run_nested_rnn, "adapter": _run_adapter}
    with chdir(folder):
        runs[name](passes)


def _run(step: click.Command, *arguments: str) -> None:
    """Show a command line, and run it."""
    note(f"\n$ rgm {step.name} {shlex.join(arguments)}")
    with step.make_context(step.name, list(arguments), parent=click.get_current_context()) as context:
        step.invoke(context)


def _run_nested_rnn(passes: list[str]) -> None:
    _run(train, "--config=config.py", "--config_args=quiet=1", "--save_dir=model", "--saving_period=100", *passes)
    _run(test, "--config=config.py", "--init_model_path=model")


def _run_adapter(passes: list[str]) -> None:
    _run(train, "--config=config.py", "--save_dir=base", "--keep_last=1", *passes)
    _run(quantize, "--config=config.py", "--init_model_path=base", "--save_dir=int4", "--bits=4")
    adapting = [
        "--config=config.py",
        "--config_args=adapt=1",
        "--init_model_path=int4",
        "--load_missing_parameter_strategy=rand",
    ]
    _run(test, *adapting)
    _run(train, *adapting, "--save_dir=adapted", "--keep_last=1", *passes)


def _run_baskets(passes: list[str]) -> None:
    tasks = {
        "basket": ["--label=product", "--next_step", "--drop=price", "--drop=coupon", "--drop=redeems_later"],
        "coupon": ["--label=redeems_later"],
    }
    training = ["--keep_last=1", "--log_period=0", *(passes or ["--num_passes=4"])]
    for name, task in tasks.items():
        _run(init, "train.csv", *task, f"--output={name}.toml")
        _run(train, f"--config={name}.toml", f"--save_dir={name}", *training)

    _run(test, "--init_model_path=basket", "--test_data=test.csv")
    _run(predict, "--init_model_path=basket", "--input=test.csv", "--last", "--top=5", "--output=next.jsonl")
    records = map(json.loads, Path("next.jsonl").read_text("utf-8").splitlines())
    (products,) = (record["next_product"] for record in records if record["id"] == HOUSEHOLD)
    say(f"\nThe likeliest products in the next basket of household {HOUSEHOLD}:")
    for rank, product in enumerate(products, 1):
        say(f"  {rank}. {product}")

    _run(test, "--init_model_path=coupon", "--test_data=test.csv")
    _run(explain, "--init_model_path=coupon", "--input=test.csv", f"--id={HOUSEHOLD}", "--top=5", "--output=why.png")


def _run_tagger(passes: list[str]) -> None:
    _run(train, "--config=config.py", "--save_dir=model", "--keep_last=1", "--log_period=0", *passes)
    _run(test, "--init_model_path=model", "--test_data=test.conllu")
    sentences = list(_tagged_sentences())
    say("\nSome test sentences as the model tags them. A wrong tag is followed by the right one in brackets.")
    for sentence in [each for each in sentences if 5 <= len(each) <= 8][:4]:
        columns = [(word, tag if tag == true else f"{tag} ({true})") for word, tag, true in sentence]
        say("")
        for row in (0, 1):
            say("  " + "  ".join(column[row].ljust(max(map(len, column))) for column in columns).rstrip())
    right = [tag == true for sentence in sentences for _, tag, true in sentence]
    say(f"\nTest accuracy: {sum(right) / len(right):.1%} of {len(right):,} words")


def _tagged_sentences() -> Iterator[list[tuple[str, str, str]]]:
    """Each test sentence, as a list of (word, predicted tag, true tag)."""
    from rgm.readers.source import Batching

    model = ModelFlags(init_model_path=Path("model")).open(test_data="test.conllu")
    assert model.job.test is not None
    (whole,) = model.job.test.batches(Batching(None))
    records = model.predict(model.job.test, top=1)
    for record, words, true in zip(records, whole.tokens("words") or (), whole.tokens("tag") or (), strict=True):
        yield list(zip(words, record["tag"], true, strict=True))
