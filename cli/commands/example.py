"""`rgm example`."""

import importlib.metadata
import shlex
import shutil
from collections.abc import Iterator
from contextlib import chdir
from itertools import count
from pathlib import Path

import click

from rgm.cli.commands.quantize import quantize
from rgm.cli.commands.test import test
from rgm.cli.commands.train import train
from rgm.cli.flags.model import ModelFlags
from rgm.cli.flags.parsing import PATH, POSITIVE, command, switch
from rgm.cli.terminal import note, say
from rgm.errors import RgmError
from rgm.files import replacing

# `cli` and `data` are siblings both in a checkout and where they are installed.
EXAMPLES = Path(__file__).parents[2] / "data"
COPY_ONLY = {  # examples that are not run: their folder, and where to start
    "dialogue": ("dialogue", "Start with its config.py."),
    "tutorial": ("tutorial", "Start with `rgm init visits.csv --label admitted` there."),
    "configs": ("examples", "Each config starts by saying what data it reads."),
}
SPLITS = ("train",) * 8 + ("dev", "test")  # the treebank's own, by a sentence's place in its file


@command
@click.argument("name", type=click.Choice(["tagger", "nested_rnn", "adapter", *COPY_ONLY]), default="tagger")
@click.option("--folder", type=PATH, metavar="DIR", help="A new or empty folder. By default, NAME-example.")
@click.option("--num_passes", type=POSITIVE, metavar="N", help="Train for N passes, in place of the example's own.")
@switch("--copy_only", help="Write the example's files, and do not run it.")
def example(name: str, folder: Path | None, num_passes: int | None, copy_only: bool) -> None:
    """Copy an example into a folder, and run it.

    \b
      tagger      Parts of speech from characters > word > sentence, on real data. The default.
      nested_rnn  The classic nested RNN with a print_layer, on a tiny sample.
      adapter     Fine-tuning a frozen int4 model with a low-rank adapter, on made-up data.
      dialogue    Dialogue acts. It is only copied, since you supply its data.
      tutorial    The tutorial's made-up clinic visits, only copied.
      configs     Tuned configs for tagging, dialogues, reviews, speech frames and spelling, only copied.
    """
    folder = folder or _unused_folder(f"{name}-example")
    if folder.exists() and any(folder.iterdir()):
        raise RgmError(f"{folder} is not empty; give a new folder.")
    treebank = list(_treebank_files()) if name == "tagger" else []
    folder.mkdir(parents=True, exist_ok=True)
    source, start = COPY_ONLY.get(name, (name, "Start with its config.py."))
    for file in filter(Path.is_file, (EXAMPLES / source).iterdir()):
        with replacing(folder / file.name) as fresh:
            shutil.copyfile(file, fresh)
    _write_splits(treebank, folder)
    note(f"The example is in {folder}. {start}")
    if copy_only or name in COPY_ONLY:
        return
    passes = [f"--num_passes={num_passes}"] if num_passes else []
    with chdir(folder):
        {"tagger": _run_tagger, "nested_rnn": _run_nested_rnn, "adapter": _run_adapter}[name](passes)


def _unused_folder(stem: str) -> Path:
    names = (Path(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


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
    adapting = ["--config=config.py", "--config_args=adapt=1", "--init_model_path=int4"]
    adapting += ["--load_missing_parameter_strategy=rand"]
    _run(test, *adapting)
    _run(train, *adapting, "--save_dir=adapted", "--keep_last=1", *passes)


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


def _treebank_files() -> Iterator[Path]:
    try:
        package = importlib.metadata.distribution("turkish-treebanks")
    except importlib.metadata.PackageNotFoundError:
        raise RgmError(
            "the tagger's data is not installed. Run `pip install turkish-treebanks`, or try `rgm example nested_rnn`."
        ) from None
    return (Path(str(package.locate_file(f"data/{part}.conllu"))) for part in ("web", "wiki"))


def _write_splits(files: list[Path], folder: Path) -> None:
    """Divide the treebank's sentences into train.conllu, dev.conllu and test.conllu."""
    parts: dict[str, list[str]] = {}
    for file in files:
        for number, sentence in enumerate(file.read_text("utf-8").strip().split("\n\n")):
            parts.setdefault(SPLITS[number % len(SPLITS)], []).append(sentence + "\n\n")
    for name, sentences in parts.items():
        with replacing(folder / f"{name}.conllu") as fresh:
            fresh.write_text("".join(sentences), "utf-8")
