"""The manual's examples run, its links lead somewhere, and its references are those of the code."""

import json
import os
import re
import runpy
import shlex
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from manual_files import write_manual_files

from rgm.cli import main
from rgm.layers.config.loading import load_config

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *sorted(DOCS.rglob("*.md"))]
CLASSIFY, SHIP = DOCS / "guides" / "classify.md", DOCS / "guides" / "ship.md"
FENCE = r"(?ms)^```(\w*)\n(.*?)^```"
NODE_MODULES = os.environ.get("NODE_PATH")


def blocks(page, language):
    return [text for kind, text in re.findall(FENCE, page.read_text("utf-8")) if kind == language]


def page_id(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def follow(cli, monkeypatch):
    """Run a page's examples in order, among made-up files, and give the names that its Python has defined."""
    write_manual_files()

    def run_line(line):
        match shlex.split(line, comments=True):
            case ["cd", folder]:
                monkeypatch.chdir(folder)
            case ["rgm", "train", *flags]:
                cli("train", *flags, *([] if any("--job" in each for each in flags) else ["--num_passes=2"]))
            case ["rgm", *arguments]:
                cli(*arguments)
            case ["mpiexec" | "srun", *words]:  # tests/distributed has the launchers
                name, *flags = words[words.index("rgm") + 1 :]
                main.get_command(None, name).make_context(name, flags)
            case ["./run", *_] | ["pip", "install", *_] | ["python", "-m", *_]:  # CI and tests/benchmarks run these
                pass
            case _:
                pytest.fail(f"cannot run {line}")

    def run_page(page):
        names = {}
        for language, text in re.findall(FENCE, page.read_text("utf-8")):
            if language == "sh":
                for line in text.splitlines():
                    run_line(line)
            elif language == "toml":  # one that states no data adds to the page's first
                Path("config.toml").write_text(text if "[data]" in text else blocks(page, "toml")[0] + text)
                assert load_config("config.toml").graph.costs
            elif language == "python" and text.startswith("# config.py\n"):
                Path("config.py").write_text(text)
                assert load_config("config.py").graph.costs
            elif text.startswith("# needs torch\n") and not find_spec("torch"):
                continue
            elif language == "python" and page != CLASSIFY:  # whose Python has tests of its own
                exec(compile(text, page.name, "exec"), names)
        return names

    return run_page


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks(page, each) for each in ("sh", "python", "toml"))], ids=page_id
)
def test_a_pages_examples_run(follow, page):
    follow(page)


@pytest.mark.skipif(not NODE_MODULES, reason="needs node, and a NODE_PATH that holds onnxruntime-web")
def test_the_exported_model_gives_the_same_in_node(follow):
    names = follow(SHIP)
    Path("node_modules").symlink_to(NODE_MODULES)
    Path("predict.mjs").write_text(blocks(SHIP, "js")[0])
    printed = subprocess.run(["node", "predict.mjs"], capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == names["after_each_event"].tolist()


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    found = []
    for heading in re.findall(r"(?m)^#+ (.*)", re.sub(FENCE, "", page.read_text("utf-8"))):
        name = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.append(name if name not in found else f"{name}-1")
    return found


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", re.sub(FENCE, "", page.read_text("utf-8")))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    listed = (ROOT / "README.md").read_text("utf-8")
    assert [page_id(page) for page in DOCS.rglob("*.md") if f"({page.relative_to(ROOT).as_posix()}" not in listed] == []


@pytest.mark.parametrize("page", ["layers", "commands", "python"])
def test_a_reference_is_that_of_the_code(page):
    if page == "python":
        pytest.importorskip("torch")
    generate = runpy.run_path(str(DOCS / "generate.py"))
    assert generate["path_of"](page).read_text("utf-8") == generate["text_of"](page), "run python docs/generate.py"


@pytest.fixture
def journey(shared):
    """The households of the estimators' example, from the benchmarks' copy of the data."""
    parts = sorted((shared / "datasets" / "journey").glob("*.csv.gz"))
    return pd.concat(pd.read_csv(part, parse_dates=["timestamp"]) for part in parts).query("household_id <= 300")


def test_the_estimators_example_loads_the_journey_data(journey):
    names, columns = {}, ["household_id", "basket_id", "timestamp", "product_category", "sales_value", "redeems_later"]
    exec(blocks(CLASSIFY, "python")[0], names)
    loaded, wanted = (each[columns].sort_values(columns, ignore_index=True) for each in (names["purchases"], journey))
    pd.testing.assert_frame_equal(loaded.astype({"redeems_later": int}), wanted, check_dtype=False)


@pytest.mark.slow
def test_the_estimators_example_is_short_learns_and_writes_no_file(journey, folder):
    names, (loading, example, *_) = {"purchases": journey}, blocks(CLASSIFY, "python")
    exec(example, names)
    assert names["auc"] > 0.75 and len(names["embeddings"]) == journey.household_id.nunique()
    assert names["picture"].get_suptitle().startswith("Sample 1: the probability that redeems_later is 1")
    assert not list(folder.iterdir()) and (loading + example).count("\n") < 25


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
