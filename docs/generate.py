"""Write the references of layers, commands and the Python API from the code: `python docs/generate.py`.

It needs PyTorch, to read the docstrings of `rgm.torch`. A test fails while a page is out of date.
"""

import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import rgm.cli
from rgm import layers

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "<!-- Written by docs/generate.py. Edit the docstrings and help texts, and run that. -->"
LISTS = ("Args", "Attributes", "Raises")
SECTION = re.compile(rf"(?m)^({'|'.join([*LISTS, 'Returns', 'Yields', 'Example'])}):\n((?:(?: {{4}}.*)?\n)+)")
# Nearly every layer takes these, so the page describes them once.
COMMON_ARGUMENTS = ("name", "layer_attr")


def signatures() -> dict[str, str]:
    """Each public name with its arguments, as the test of the public surface lists them."""
    lines = (ROOT / "tests" / "public_surface.txt").read_text().splitlines()
    parts = (line.partition("(") for line in lines if line.startswith("rgm."))
    return {name: bracket + arguments for name, bracket, arguments in parts}


def markdown(docstring: str, skipped: frozenset[str] = frozenset()) -> str:
    """A docstring in Google's style as Markdown, without the entries of its lists that are `skipped`."""

    def section(found: re.Match[str]) -> str:
        title, body = found[1], textwrap.dedent(found[2]).strip()
        if title == "Example":
            return f"```py\n{body}\n```\n\n"
        if title not in LISTS:
            return f"{title}: {body}\n\n"
        entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", body))
        pairs = (entry.split(": ", 1) for entry in entries if entry not in skipped)
        heading = "" if title == "Args" else f"{title}:\n\n"
        return heading + "".join(f"- `{name}`: {text}\n" for name, text in pairs) + "\n"

    return SECTION.sub(section, docstring + "\n").strip()


def entry(name: str, signature: str, item: Any, skipped: frozenset[str] = frozenset()) -> Iterator[str]:
    yield f"### {name}"
    if signature:
        yield "```py\n" + textwrap.fill(name.rpartition(".")[2] + signature, 110, subsequent_indent="    ") + "\n```"
    yield markdown(inspect.getdoc(item) or "", skipped)


def layers_page() -> Iterator[str]:
    yield "# Layers"
    yield "All that `from rgm.layers import *` gives. [Configs](configs.md) says how to write each in TOML."
    arguments = (inspect.getdoc(layers.fc_layer) or "").splitlines()
    common = [line.strip() for line in arguments if line.strip().partition(":")[0] in COMMON_ARGUMENTS]
    yield "Most layers also take:"
    yield markdown("Args:\n" + textwrap.indent("\n".join(common), "    "))
    listed = signatures()
    for module in layers._MODULES:
        title, _, introduction = (inspect.getdoc(module) or "").partition("\n")
        yield f"## {module.__name__.rpartition('.')[2].replace('_', ' ').capitalize()}"
        yield title + introduction
        if module is layers.unsupported:
            advice = layers.unsupported.ADVICE.items()
            yield "\n".join(f"- `{name}`: {text}" for name, text in advice)
            continue
        items = {name: getattr(layers, name) for name in module.__all__}
        for name, item in items.items():
            if (own := getattr(item, "__name__", name)) != name and items.get(own) is item:
                yield from (f"### {name}", f"Another name for `{own}`.")
            else:
                yield from entry(name, listed[f"rgm.layers.{name}"], item, frozenset(common))
    yield from ("## Math", inspect.getdoc(layers.math) or "")


def python_page() -> Iterator[str]:
    yield "# The Python API"
    yield "The names that [stay](../guides/python.md#what-is-stable), apart from the [layers](layers.md)."
    seen = {id(getattr(layers, name)) for module in layers._MODULES for name in module.__all__}
    for name, signature in signatures().items():
        item = pkgutil.resolve_name(name)
        if id(item) not in seen and (callable(item) or isinstance(item, property)):
            seen.add(id(item))
            yield from entry(name, signature, item)


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "What `rgm COMMAND --help` prints. [The command line](command-line.md) has what all commands share."
    context = click.Context(rgm.cli.main)
    for name in rgm.cli.main.list_commands(context):
        command = rgm.cli.main.get_command(context, name)
        assert command is not None
        yield f"## rgm {name}"
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            yield f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph
        records = (each.get_help_record(context) for each in command.params if isinstance(each, click.Option))
        yield "\n".join(f"- `{flag.strip()}`: {text}" for flag, text in filter(None, records))


PAGES = {
    "layers": layers_page,
    "python": python_page,
    "commands": commands_page,
}


def text_of(page: str) -> str:
    return "\n\n".join([NOTICE, *PAGES[page]()]) + "\n"


def path_of(page: str) -> Path:
    return ROOT / "docs" / "reference" / f"{page}.md"


if __name__ == "__main__":
    for page in PAGES:
        path_of(page).write_text(text_of(page), "utf-8")
