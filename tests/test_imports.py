"""Imports point one way: cli -> layers -> rgm. The peers are never imported at all."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PEERS = ("torch", "jax", "paddle", "onnxruntime")
FORBIDDEN = {
    "rgm": ("rgm.layers", "rgm.cli", "click", "rich", *PEERS),
    "layers": ("rgm.cli", "click", "rich", *PEERS),
    "cli": PEERS,
}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_direction(folder):
    # The package's own __init__ is the front door, and offers names from all of it, lazily.
    files = [file for file in (ROOT / folder).rglob("*.py") if file != ROOT / "rgm" / "__init__.py"]
    assert len(files) > 5
    banned = tuple(f"{name}." for name in FORBIDDEN[folder])
    assert [(file.name, name) for file in files for name in imported(file) if f"{name}.".startswith(banned)] == []


def test_a_wheel_gets_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = (
        file.parent.relative_to(ROOT)
        for folder in (*FORBIDDEN, "data")
        for file in (ROOT / folder).rglob("__init__.py")
    )
    assert sorted(listed) == sorted(".".join(["rgm", *path.parts[path.parts[0] == "rgm" :]]) for path in found)
