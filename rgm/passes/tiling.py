"""The `tile` pass: loop fusion that compiles nothing.

Outside a recurrence, each op would go through all its rows before the next begins, and a large batch would pass through
memory once for each op. Here a chain of ops shares one loop over tiles of rows. A value that only the chain reads then
needs a buffer for one tile, which stays in cache, forward and backward.

A chain that ends in a cost needs no gradient from elsewhere, so each tile goes backward as soon as it has gone forward.
What backward reads is then held for one tile too.
"""

from collections import defaultdict
from dataclasses import replace

from rgm.frames.groups import ROOT
from rgm.frames.tiles import RowTiles
from rgm.graph.nodes import Graph, Loop, Node
from rgm.kernels.product import GRADIENT_ROWS
from rgm.ops import Gru, Linear, Pool
from rgm.ops.taps import Output, SumAll
from rgm.ops.wide_softmax import BandedCrossEntropy
from rgm.passes.rewrite import rebuild

TILE_FLOATS = 2**15  # of a chain's widest value, so that a few such fit in the second cache
PRODUCT_ROWS = GRADIENT_ROWS  # a product needs more rows, to pay for reading its weights
MOST_FLOATS = 2**23
# A tile keeps at most so many scores of a banded softmax. If that leaves fewer rows, computing them again costs less.
MOST_SCORES, FEWEST_ROWS = 2**22, 48


def tile(graph: Graph) -> Graph:
    """Give each chain of row-wise ops in `graph` a loop over tiles of rows. A pooling can end such a chain."""
    loops: dict[Node, tuple[Loop, ...]] = {}
    totals = _totals_of_costs(graph)
    for last, chain in _chains(graph).items():
        if len(chain) > 1 or isinstance(last.op, BandedCrossEntropy):
            loop = _loop(last, chain, last in totals)
            loops |= dict.fromkeys(chain + totals[last] if loop.runs_backward else chain, (loop,))
    return rebuild(graph, lambda original, node: replace(node, loops=loops.get(original, node.loops)))


def _totals_of_costs(graph: Graph) -> dict[Node, list[Node]]:
    """The totals of each cost that gets its whole gradient from them."""
    totals: dict[Node, list[Node]] = defaultdict(list)
    passed_on: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, SumAll) and node.op.is_cost:
            totals[node.inputs[0]].append(node)
        elif node.type.kind == "dense" and not isinstance(node.op, SumAll | Output):
            passed_on.update(graph.sources(node))
    return {cost: sums for cost, sums in totals.items() if cost not in passed_on}


def _chains(graph: Graph) -> dict[Node, list[Node]]:
    """The nodes of each chain, by its last. All consumers of the others are in the chain, and read them row by row."""
    readers: dict[Node, set[Node | None]] = defaultdict(set)  # the chains that read a node, and None for other uses
    chains: dict[Node, list[Node]] = defaultdict(list)
    for source in graph.memories.values():
        readers[source].add(None)
    for node in reversed(graph.nodes):
        last, local = None, node.op.local_inputs
        if local is not None and not node.loops:
            last = _chain_of(node, readers[node])
            chains[last].append(node)
        positions = range(len(node.inputs))[local or slice(0)]
        for position, source in enumerate(node.inputs):
            readers[source].add(last if position in positions else None)
    return chains


def _chain_of(node: Node, readers: set[Node | None]) -> Node:
    """The last node of the chain that a node joins, or the node itself if it cannot join one."""
    last, *others = readers or [None]
    if last is None or others or isinstance(node.op, Pool):
        return node
    # A tile tells pooled rows from the pooling's own by their space.
    return node if isinstance(last.op, Pool) and node.space is last.space else last


def _loop(last: Node, chain: list[Node], ends_in_cost: bool) -> Loop:
    widest = max(node.width if node.type.kind == "dense" else 1 for node in chain)
    has_product = any(isinstance(node.op, Linear | Gru | BandedCrossEntropy) for node in chain)
    rows = min(PRODUCT_ROWS, -(-MOST_FLOATS // widest)) if has_product else -(-TILE_FLOATS // widest)
    scores = sum(node.op.classes for node in chain if isinstance(node.op, BandedCrossEntropy))
    runs_backward = ends_in_cost and scores * FEWEST_ROWS <= MOST_SCORES
    if runs_backward and scores:
        rows = min(rows, MOST_SCORES // scores)
    tiles = RowTiles(last.space, rows, last.plans[0] if isinstance(last.op, Pool) else None)
    return Loop(ROOT, tiles=tiles, runs_backward=runs_backward)
