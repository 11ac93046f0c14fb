"""The manual's examples run. A block that starts with a comment such as `# config.py` is that file."""

import itertools
import json
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from rgm.layers.config.loading import load_config

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    Path("purchases.csv").write_text(
        "household_id,basket_id,timestamp,product,sales_value,redeems_later\n"
        + "".join(
            f"{home},{home * 10 + day},2024-05-1{day} 10:00,{product},{day + 0.5},{home % 2}\n"
            for home, day in itertools.product(range(60), range(3))
            for product in ("milk", ("tea", "jam")[home % 2])
        )
    )
    Path("glove.50d.txt").write_text("tea" + " 0.5" * 50)


@pages_with("python")
def test_python_examples_run_one_after_another(files, page):
    names = {}
    for block in blocks(page, "python"):
        if block.startswith("# config.py\n"):
            Path("config.py").write_text(block)
            assert load_config("config.py").graph.costs
        elif not block.startswith("# needs torch\n") or find_spec("torch"):
            exec(compile(block, page.name, "exec"), names)


def test_the_estimators_example_learns_and_writes_no_file(files):
    names, before = {}, set(Path().iterdir())
    exec(blocks(ROOT / "docs" / "notebooks.md", "python")[0], names)
    assert names["auc"] > 0.9 and len(names["embeddings"]) == 60 and names["picture"].axes
    assert set(Path().iterdir()) == before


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
