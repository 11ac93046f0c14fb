"""What a wheel is made from."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_gets_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = (
        file.parent.relative_to(ROOT)
        for folder in ("rgm", "layers", "cli", "data")
        for file in (ROOT / folder).rglob("__init__.py")
    )
    assert sorted(listed) == sorted(".".join(["rgm", *path.parts[path.parts[0] == "rgm" :]]) for path in found)
