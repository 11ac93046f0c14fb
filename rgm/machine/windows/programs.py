"""Compiling a cut graph: the programs that run a sample window by window, forward and backward."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rgm.graph.nodes import Graph
from rgm.machine.windows.axes import NeedsWholeSequence, find_axes
from rgm.machine.windows.cut import Cut, Sweep
from rgm.passes.vectorise import Request
from rgm.runtime.executor import Executor
from rgm.runtime.work import Executable


@dataclass(frozen=True)
class Stage:
    """One sweep: the program of the head, which runs first, and the program that runs for each window."""

    sweep: Sweep
    head: Executable
    window: Executable


class WindowPrograms:
    """The programs of a cut graph for one request.

    Forward: each sweep in turn, and then the head. Backward: the sweeps in reverse, and then the head.

    Every backward sweep but the last only finds the gradients at the borders. The last then has all of them, so each
    value's whole gradient appears once, in one run: that is when parameters learn, errors are clipped and results read.
    """

    def __init__(self, executor: Executor, cut: Cut, request: Request) -> None:
        self.cut, self.request = cut, request
        self._executor = executor
        self._plain = Request(training=request.training, truncate=request.truncate, precision=request.precision)
        inner, outer = _restricted(request, cut.window), _restricted(request, cut.head)
        self.whole_frontier = self._head(replace(self._plain, values=tuple(cut.frontier)))
        last = None if request.backward else cut.sweeps[-1]
        self.forward = [self._forward(sweep, inner if sweep is last else self._plain) for sweep in cut.sweeps]
        self.backward: list[Stage] = []
        if request.backward:
            self.backward = [self._backward(number, inner, outer) for number in reversed(range(len(cut.sweeps)))]
            outer = replace(outer, seeds=_dense(cut.head, cut.frontier))
        self.last = self._head(outer)

    def _forward(self, sweep: Sweep, wanted: Request) -> Stage:
        crossing = [carry.after for carry in sweep.carries]
        crossing += [name for reduction in sweep.reductions for name in (reduction.name, reduction.count)]
        window = self._window(replace(wanted, values=(*wanted.values, *crossing)))
        needed = {*window.program.plan.fields, *(carry.boot for carry in sweep.carries)}
        frontier = tuple(name for name in self.cut.frontier if name in needed)
        return Stage(sweep, self._head(replace(self._plain, values=frontier)), window)

    def _backward(self, number: int, inner: Request, outer: Request) -> Stage:
        cut, sweep = self.cut, self.cut.sweeps[number]
        later: list[str] = []  # what this sweep and those after it hand on, and so get a cotangent for
        for each in cut.sweeps[number:]:
            later += [carry.after for carry in each.carries] + [reduction.name for reduction in each.reductions]
        frozen = replace(self._plain, backward=True, frozen=True)
        partials = _dense(cut.head, (reduction.name for reduction in sweep.reductions))
        head = replace(frozen, costs=outer.costs, gradients=partials, seeds=_dense(cut.head, cut.frontier))
        window = replace(frozen, costs=inner.costs) if number else inner
        borders = _dense(cut.window, (*(carry.name for carry in sweep.carries), *cut.frontier))
        window = replace(window, gradients=(*window.gradients, *borders), seeds=_dense(cut.window, later))
        return Stage(sweep, self._head(head), self._window(window))

    def _head(self, request: Request) -> Executable:
        return self._executor.compile(self.cut.head, request)

    def _window(self, request: Request) -> Executable:
        return self._executor.compile(self.cut.window, request, self.cut.fields)


class WindowCompiler:
    """Cuts a graph along any of its axes and compiles the parts, on first use."""

    def __init__(self, executor: Executor, graph: Graph) -> None:
        self._executor, self.graph = executor, graph
        self._axes: dict[Request, list[frozenset[str]]] = {}
        self._compiled: dict[tuple[Request, frozenset[str]], WindowPrograms | NeedsWholeSequence] = {}

    def axes(self, request: Request) -> list[frozenset[str]]:
        """The axes along which a request could be cut. Each is a set of fields with equal outermost lengths."""
        if request not in self._axes:
            self._axes[request] = find_axes(self.graph.needed_by(map(self.graph.layer, request.layers)))
        return self._axes[request]

    def programs(self, request: Request, axis: frozenset[str]) -> WindowPrograms | NeedsWholeSequence:
        """The programs for windows along one axis, or else what says which layer cannot be cut."""
        if (request, axis) not in self._compiled:
            try:
                self._compiled[request, axis] = WindowPrograms(self._executor, Cut(self.graph, request, axis), request)
            except NeedsWholeSequence as problem:
                self._compiled[request, axis] = problem.with_traceback(None)
        return self._compiled[request, axis]


def _restricted(request: Request, graph: Graph) -> Request:
    """The part of a request that names layers of this graph."""
    values, totals, costs, gradients = (
        tuple(name for name in names if name in graph.layers)
        for names in (request.values, request.totals, request.costs, request.gradients)
    )
    return replace(request, values=values, totals=totals, costs=costs, gradients=gradients)


def _dense(graph: Graph, names: Iterable[str]) -> tuple[str, ...]:
    """Those of the layers that can have a gradient."""
    return tuple(name for name in names if graph.layers[name].type.kind == "dense")
