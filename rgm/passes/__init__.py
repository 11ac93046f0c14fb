"""Passes: named functions from flat graph to flat graph. Any may be left out, and none changes a result."""

from collections.abc import Callable, Iterable, Iterator

from rgm.errors import ConfigError, suggest
from rgm.graph.nodes import Graph
from rgm.passes.banding import band
from rgm.passes.chaining import chain
from rgm.passes.distinct import project_distinct
from rgm.passes.fuse import defer, fuse, localise
from rgm.passes.loops import fission, hoist
from rgm.passes.simplify import simplify
from rgm.passes.tiling import tile

PASSES: dict[str, Callable[[Graph], Graph]] = {
    "simplify": simplify,
    "hoist": hoist,
    "fission": fission,
    "fuse": fuse,
    "band": band,
    "distinct": project_distinct,
    "chain": chain,
    "localise": localise,
    "defer": defer,
    "tile": tile,
}
ALIASES = {"flatten": "fission"}  # accepted wherever a pass is left out


def choose(without: Iterable[str] = ()) -> tuple[str, ...]:
    """The names of the passes to run, in order.

    Args:
        without: The passes to leave out. An unknown name raises a `ConfigError`.
    """
    left_out = [ALIASES.get(name, name) for name in without]
    for name in left_out:
        if name not in PASSES:
            raise ConfigError(f"there is no pass '{name}'. {suggest(name, PASSES)}")
    return tuple(name for name in PASSES if name not in left_out)


def stages(graph: Graph, names: Iterable[str]) -> Iterator[tuple[str, Graph]]:
    """Run passes, and yield the name and the result of each stage, from "vectorise" on.

    Args:
        graph: A freshly vectorised graph.
        names: The passes to run, in order.
    """
    yield "vectorise", graph
    for name in names:
        graph = PASSES[name](graph)
        yield name, graph
