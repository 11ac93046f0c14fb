"""The manual's examples run. A block that starts with a comment such as `# config.py` is that file."""

import json
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from rgm.layers.config.loading import load_config

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = ROOT / "docs" / "notebooks.md"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def files(folder):
    """What the manual's configs read."""
    Path("dialogues.csv").write_text(
        "dialogue,turn,text,act\n" + "".join(f"{n},1,hello there,a{n % 2}\n" for n in range(4))
    )
    Path("train.csv").write_text("text,label\n" + "fine tea,glad\ncold tea,sad\n" * 2)
    Path("clicks.csv").write_text("user,item\n" + "ann,tea\nann,jam\nbob,tea\nbob,milk\n")
    Path("glove.50d.txt").write_text("tea" + " 0.5" * 50)


@pages_with("python")
def test_python_examples_run_one_after_another(files, page):
    names = {}
    for block in blocks(page, "python")[2 if page == NOTEBOOKS else 0 :]:  # those two have tests of their own
        if block.startswith("# config.py\n"):
            Path("config.py").write_text(block)
            assert load_config("config.py").graph.costs
        elif not block.startswith("# needs torch\n") or find_spec("torch"):
            exec(compile(block, page.name, "exec"), names)


@pytest.fixture
def journey(shared):
    """The households of the estimators' example, from the benchmarks' copy of the data."""
    parts = sorted((shared / "datasets" / "journey").glob("*.csv.gz"))
    return pd.concat(pd.read_csv(part, parse_dates=["timestamp"]) for part in parts).query("household_id <= 300")


def test_the_estimators_example_loads_the_journey_data(journey):
    names, columns = {}, ["household_id", "basket_id", "timestamp", "product_category", "sales_value", "redeems_later"]
    exec(blocks(NOTEBOOKS, "python")[0], names)
    loaded, wanted = (each[columns].sort_values(columns, ignore_index=True) for each in (names["purchases"], journey))
    pd.testing.assert_frame_equal(loaded.astype({"redeems_later": int}), wanted, check_dtype=False)


def test_the_estimators_example_is_short_learns_and_writes_no_file(journey, folder):
    names, (loading, example, *_) = {"purchases": journey}, blocks(NOTEBOOKS, "python")
    exec(example, names)
    assert names["auc"] > 0.75 and len(names["embeddings"]) == journey.household_id.nunique()
    assert names["picture"].get_suptitle().startswith("Sample 1: the probability that redeems_later is 1")
    assert not list(folder.iterdir()) and (loading + example).count("\n") < 25


@pages_with("toml")
def test_toml_examples_load(files, page):
    """One that states no data adds to the whole config of configs.md."""
    whole = blocks(ROOT / "docs" / "configs.md", "toml")[0]
    for block in blocks(page, "toml"):
        Path("config.toml").write_text(block if "[data]" in block else whole + block)
        assert load_config("config.toml").graph.costs


def test_the_tutorial_runs(cli, monkeypatch):
    """Its figures may differ from one processor to another, so only its words and verdicts are compared."""
    page, ran = ROOT / "docs" / "tutorial.md", {}
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n|\n)*?)(?=\$ |\Z)", "".join(blocks(page, "console"))):
        match shlex.split(command):
            case ["cd", folder]:
                monkeypatch.chdir(folder)
            case ["head", count, file]:
                assert Path(file).read_text().splitlines()[: -int(count)] == shown.splitlines()
            case ["rgm", name, *arguments]:
                ran.setdefault(name, []).append((cli(name, *arguments).stdout, shown))
            case _:
                pytest.fail(f"cannot run {command}")
    for printed, shown in ran["init"]:
        assert printed == shown
    printed, shown = ran["test"][0]
    assert float(re.search(r"accuracy=(\S+)", printed)[1]) >= 0.8
    assert len({re.sub(r"\d", "", text.splitlines()[-1]) for text in (printed, shown)}) == 1
    printed, shown = ([json.loads(line)["admitted"] for line in text.splitlines()] for text in ran["predict"][0])
    assert printed == shown == ["yes", "no"]
