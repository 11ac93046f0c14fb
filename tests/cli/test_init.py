"""`rgm init`: what it makes of files as people have them, and that the config then works."""

import csv
import json
import random
import tomllib
from pathlib import Path

import pytest

import rgm
from rgm.errors import ConfigError, DataError
from rgm.layers.config.drafting import init
from rgm.layers.config.loading import load_config


def sentence(rng, mood, length=5):
    return " ".join([rng.choice(["the", "a", "film", "plot", "was", "rather"]) for _ in range(length)] + [mood])


def reviews(rng):
    for number in range(80):
        good = number % 2
        yield {
            "reviewId": f"r{number}",
            "user_id": rng.randrange(12),
            "text": sentence(rng, ["dull", "fine"][good]),
            "stars": rng.choice([[1, 2], [4, 5]][good]),
            "label": ["bad", "good"][good],
        }


def events(rng):
    rows = [
        {
            "patient": f"p{patient}",
            "visit_id": f"v{patient}-{visit}",
            "when": f"2024-03-{1 + 5 * visit + step:02}",
            "code": rng.choice("ABCD"),
            "dose": rng.choice([round(rng.random(), 3)] * 9 + [""]),
            "notes": "|".join(rng.sample("uvwxyz", 2)),
            "outcome": ["home", "ward"][patient % 2],
            "outcome_code": patient % 2,
            "cost": patient * 3.5 + visit,
        }
        for patient in range(20)
        for visit in range(2)
        for step in range(3)
    ]
    return rng.sample(rows, len(rows))


def dialogues(rng):
    for number in range(30):
        turns = [
            {"who": rng.choice("AB"), "text": sentence(rng, act), "act": act}
            for act in rng.choices("qs", k=1 + number % 4)
        ]
        yield {"id": number, "topics": rng.sample("xyz", rng.randrange(1, 3)), "turns": turns}


def frames(rng):
    for number in range(30):
        yield {"frames": [[rng.random(), rng.random()] for _ in range(2 + number % 3)], "y": rng.random()}


def baskets(rng):
    for number in range(30):
        yield {"items": [rng.randrange(20) for _ in range(2 + number % 4)]}


def clicks(rng):
    for step in range(4):
        for user in range(15):
            yield {"user_id": user, "timestamp": 1_700_000_000 + 7 * step, "item_id": rng.randrange(9), "y": user % 2}


def surnames(rng):
    for number in range(30):
        yield {"name": "".join(rng.choices("abcdefgh", k=6)), "class": number % 2}


def tagged(rng):
    for number in range(30):
        text = sentence(rng, "fine", 1 + number % 4)
        yield {"text": text, "tags": [word[0] for word in text.split()]}


def write(name, rows):
    with open(name, "w", newline="") as file:
        rows = list(rows(random.Random(1)))
        if name.endswith("jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, list(rows[0]), delimiter="\t" if name.endswith("tsv") else ",")
            writer.writeheader()
            writer.writerows(rows)


def fed(config):
    columns = (field.get("column", name) for name, field in config["inputs"].items())
    return {name for each in columns for name in ([each] if isinstance(each, str) else each)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows", "flags", "inputs", "kinds"),
    [
        ("a.csv", reviews, [], {"text", "user_id"}, {"label": ("ids", 0)}),
        ("a.tsv", events, ["--label", "Outcome"], {"when", "code", "dose", "notes", "cost"}, {"outcome": ("ids", 0)}),
        (
            "a.jsonl",
            events,
            ["--label", "cost"],
            {"when", "code", "dose", "notes", "outcome", "outcome_code"},
            {"cost": ("dense", 1)},
        ),
        ("a.csv", events, ["--label", "notes"], None, {"notes": ("binary", 2)}),
        ("a.jsonl", dialogues, ["--label", "act"], {"topics", "turns.who", "turns.text"}, {"turns_act": ("ids", 1)}),
        ("a.jsonl", dialogues, ["--label", "topics"], None, {"topics": ("binary", 0)}),
        (
            "a.csv",
            reviews,
            ["--label=stars", "--feed=user_id"],
            {"text", "user_id"},
            {"stars": ("ids", 0), "user_id": ("ids", 0)},
        ),
        ("a.csv", clicks, [], {"item_id"}, {"y": ("ids", 0), "item_id": ("ids", 1)}),
        ("a.csv", surnames, [], {"name"}, {"class": ("ids", 0), "name": ("ids", 1)}),
        ("a.jsonl", frames, [], {"frames"}, {"y": ("dense", 0)}),
        ("a.jsonl", baskets, ["--label", "items", "--next_step"], {"items"}, {"next_items": ("ids", 1)}),
        ("a.jsonl", tagged, [], {"text"}, {"tags": ("ids", 1)}),
    ],
)
def test_the_config_suits_the_file_and_trains(cli, folder, name, rows, flags, inputs, kinds):
    write(name, rows)
    cli("init", name, *flags)
    assert inputs in (None, fed(tomllib.loads(Path("a.toml").read_text())))
    types = load_config("a.toml").graph.inputs
    assert {field: (types[field].kind, types[field].depth) for field in kinds} == kinds
    cli("train", "--config=a.toml", "--num_passes=1", "--save_dir=model")
    first = json.loads(cli("predict", "--init_model_path=model/best", "--input", name).stdout.splitlines()[0])
    assert next(iter(kinds)) in first


def test_interleaved_rows_are_grouped_and_ordered(cli, folder):
    write("a.csv", events)
    said = cli("init", "a.csv", "--label=outcome", "--output=configs/a.toml").stdout
    data = tomllib.loads(Path("configs/a.toml").read_text())["data"]
    assert (data["train"], data["group_by"], data["order_by"]) == ("../a.csv", ["patient", "visit_id"], "when")
    assert "20 samples" in said and "gives the label away" in said


@pytest.mark.parametrize(
    ("name", "text", "inputs", "target"),
    [
        ("a.txt", "__label__a so it goes\n__label__b on and on\n", {"text"}, "label"),
        ("a.txt", "__label__a __label__b so it goes\n__label__b on and on\n", {"text"}, "labels"),
        ("a.conll", "Ann NNP B-PER\nsings VBZ O\n\nBob NNP B-PER\n\n", {"word"}, "tag"),
        (
            "a.conllu",
            "1\tWe\twe\tPRON\tPRP\t_\t2\tnsubj\t_\t_\n2\tgo\tgo\tVERB\tVB\t_\t0\troot\t_\t_\n\n",
            {"form"},
            "upos",
        ),
    ],
)
def test_other_annotations_are_not_fed(cli, folder, name, text, inputs, target):
    Path(name).write_text(text * 10)
    cli("init", name, *["--label=tag"] * (target == "tag"))
    assert fed(tomllib.loads(Path("a.toml").read_text())) == inputs
    assert target in load_config("a.toml").graph.inputs


def test_the_drafted_model_learns(cli, folder):
    write("a.csv", reviews)
    cli("init", "a.csv")
    cli("train", "--config=a.toml", "--num_passes=4", "--save_dir=model")
    scores = json.loads(cli("test", "--init_model_path=model/best", "--test_data=a.csv", "--json").stdout)
    assert scores["evaluators"]["accuracy"] == 1


def test_it_neither_guesses_wildly_nor_overwrites(cli, folder):
    write("a.csv", events)
    assert "Name it with --label" in cli("init", "a.csv", fails=True).output
    assert "Did you mean 'outcome'?" in cli("init", "a.csv", "--label=outcom", fails=True).output
    assert not Path("a.toml").exists()
    Path("a.toml").write_text("mine")
    assert "--overwrite" in cli("init", "a.csv", "--label=outcome", fails=True).output
    assert Path("a.toml").read_text() == "mine"
    cli("init", "a.csv", "--label=outcome", "--overwrite")
    assert "[targets.outcome]" in Path("a.toml").read_text()


def test_python_drafts_what_the_command_does(cli, folder):
    write("a.csv", events)
    said = cli("init", "a.csv", "--label=outcome", "--group_by=patient", "--order_by=when", "--output=b.toml").stdout
    draft = init(Path("a.csv"), "outcome", group_by="patient", order_by=["when"])
    assert draft.path == Path("a.toml") and draft.text == Path(draft).read_text() == Path("b.toml").read_text()
    assert said.startswith(f"{draft}\n\nWrote b.toml")
    assert (draft.roles["code"], draft.roles["when"]) == ("input: a category", "orders the rows; input: time")
    assert "outcome" in rgm.from_config(draft).predict("a.csv")[0]


@pytest.mark.parametrize(
    ("options", "error", "message", "exit_code"),
    [
        ({"output": "a.yaml"}, ConfigError, "must end in .toml", 2),
        ({"output": "a.csv/a.toml"}, ConfigError, "a.csv: File exists", 1),
        ({"dev_data": "absent.csv"}, DataError, "there is no data file 'absent.csv'", 1),
        ({"feed": "txt"}, DataError, "a.csv: there is no column 'txt'. Did you mean 'text'", 1),
    ],
)
def test_python_and_the_command_refuse_alike(cli, folder, options, error, message, exit_code):
    write("a.csv", reviews)
    with pytest.raises(error, match=message):
        init("a.csv", **options)
    result = cli("init", "a.csv", *(f"--{name}={value}" for name, value in options.items()), fails=True)
    assert message in result.output and result.exit_code == exit_code
