"""What is public stays as it is: public_surface.txt holds every stable name, signature, TOML type and flag.

A line may be added to that file, and a signature may gain optional arguments, but nothing is ever taken away.
To write the file again, with PyTorch installed: python tests/test_public_surface.py
"""

import ast
import enum
import importlib.util
import inspect
import re
from pathlib import Path

import click
import pytest

import rgm.cli
from rgm.layers.config import toml_types

LISTING = Path(__file__).with_name("public_surface.txt")
MODULES = ("rgm", "rgm.layers", "rgm.machine", "rgm.ragged", "rgm.readers", "rgm.sklearn")
MODULES += ("rgm.torch",) if importlib.util.find_spec("torch") else ()
METHODS = {
    "rgm.Explanation": "heading plot rows table to_frame write",
    "rgm.History": "to_frame",
    "rgm.LiveStreams": "feed feed_table feed_to_file forget ids predict preview save",
    "rgm.Model": "check_gradients encode evaluate explain explain_fields export fit inspect live machine parameters"
    " plot plot_scores predict predict_batches predict_table predict_to_file quantization_report quantized save stream"
    " test time_training",
    "rgm.QuantizationReport": "to_json",
    "rgm.Ragged": "concatenate depth slice take tolist",
    "rgm.RecurrentGradientMachine": "backward forward gradients memory_plan profile record stream",
    "rgm.Stream": "feed reset",
    "rgm.machine.Gradients": "dense",
    "rgm.machine.Profiler": "stop timings",
    "rgm.machine.RowSparse": "dense",
    "rgm.machine.StreamingPredictor": "feed reset",
    "rgm.machine.Tape": "backward",
    "rgm.readers.Dataset": "batches",
    "rgm.readers.Encoding": "decode encode fit open open_training",
    "rgm.sklearn.SequenceClassifier": "explain fit predict predict_proba transform",
    "rgm.sklearn.SequenceRegressor": "explain fit predict transform",
}
# Users receive these, and never construct them.
RECEIVED = """
    rgm.Draft rgm.Explanation rgm.GradientCheck rgm.History rgm.Model rgm.Report rgm.Stream rgm.TargetReport
    rgm.LiveStreams rgm.QuantizationReport rgm.Ranks rgm.machine.Tape rgm.layers.Layer rgm.layers.LayerOutput
    rgm.machine.Gradients rgm.machine.LayerTotal rgm.machine.Microbatch rgm.machine.Profiler rgm.machine.Result
    rgm.machine.RowSparse rgm.machine.StreamingPredictor rgm.machine.Timing rgm.readers.Dataset rgm.readers.Encoding
"""


def public_objects():
    found = {}
    for module in map(importlib.import_module, MODULES):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for owner, names in METHODS.items():
        found |= {f"{owner}.{name}": getattr(found[owner], name) for name in names.split()}
    return dict(sorted(found.items()))


def signature(name, item):
    """Without `self` and annotations. None for what users do not call."""
    if inspect.isclass(item) and issubclass(item, BaseException | enum.Enum):
        return None
    if not callable(item) or name in RECEIVED.split():
        return None
    arguments = [each for each in inspect.signature(item).parameters.values() if each.name != "self"]
    return inspect.Signature([each.replace(annotation=each.empty) for each in arguments])


def surface():
    for name, item in public_objects().items():
        yield name + re.sub(r"<[^,]*>", "...", str(signature(name, item) or ""))
    for table in ("LAYER_TYPES", "EVALUATOR_TYPES", "ACTIVATIONS", "POOLINGS"):
        yield from (f"toml {table.lower()} {name}" for name in sorted(getattr(toml_types, table)))
    context = click.Context(rgm.cli.main)
    for command in rgm.cli.main.list_commands(context):
        options = rgm.cli.main.get_command(context, command).params
        yield from sorted(f"rgm {command} {flag}" for each in options for flag in each.opts + each.secondary_opts)


def test_names_signatures_and_flags_are_as_listed():
    listed = LISTING.read_text().splitlines()
    assert list(surface()) == [line for line in listed if "rgm.torch" in MODULES or not line.startswith("rgm.torch.")]


def test_type_checkers_see_the_names_that_are_imported_lazily():
    tree = ast.parse(inspect.getsource(rgm))
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    exported = {each.name: node.module for node in imports for each in node.names if each.asname}
    assert exported == rgm._MODULES | {"__version__": "rgm.version"}


@pytest.mark.parametrize(
    "name", [name for name, item in public_objects().items() if callable(item) or isinstance(item, property)]
)
def test_help_describes_every_argument(name):
    item = public_objects()[name]
    text = inspect.getdoc(item)
    assert text and not text.startswith(f"{name.rpartition('.')[2]}(")  # which is what a dataclass makes up
    if (found := signature(name, item)) and name.removeprefix("rgm.layers.") not in toml_types.unsupported.ADVICE:
        entries = re.findall(r"(?m)^ {4}([\w*, ]+):", text.partition("Args:")[2])
        described = {each.strip(" *") for entry in entries for each in entry.split(",")}
        assert set(found.parameters) <= described


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in surface()))
