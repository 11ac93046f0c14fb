"""The programs that a cut graph needs for one request."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rgm.graph.nodes import Graph
from rgm.machine.windows.axes import find_axes
from rgm.machine.windows.cut import Cut, Sweep
from rgm.passes.vectorise import Request
from rgm.runtime.executor import Executor, Task


@dataclass(frozen=True)
class Stage:
    """A sweep, and the run of the head before it."""

    sweep: Sweep
    head: Task
    window: Task


class CutTasks:
    """Forward: each sweep in turn, and then the head. Backward: the sweeps in reverse, and then the head.

    Every backward sweep but the last only finds the gradients at the borders. The last then has all of them, so each
    value's whole gradient appears once, in one run: that is when parameters learn, errors are clipped and results read.
    """

    def __init__(self, executor: Executor, cut: Cut, request: Request) -> None:
        self.cut, self.request = cut, request
        self._executor = executor
        self._plain = Request(training=request.training, truncate=request.truncate)
        inner, outer = self._part(inside=True), self._part(inside=False)
        self.whole_frontier = self._head(replace(self._plain, values=tuple(cut.frontier)))
        last = None if request.backward else cut.sweeps[-1]
        self.forward = [self._forward(sweep, inner if sweep is last else self._plain) for sweep in cut.sweeps]
        self.backward: list[Stage] = []
        if request.backward:
            self.backward = [self._backward(number, inner, outer) for number in reversed(range(len(cut.sweeps)))]
            outer = replace(outer, seeds=self._dense(cut.head, cut.frontier))
        self.last = self._head(outer)

    @property
    def stages(self) -> list[Stage]:
        return [*self.forward, *self.backward]

    def _part(self, *, inside: bool) -> Request:
        def chosen(names: tuple[str, ...]) -> tuple[str, ...]:
            known = (self.cut.window if inside else self.cut.head).layers
            return tuple(name for name in names if name in known)

        request = self.request
        values, totals, costs, gradients = map(
            chosen, (request.values, request.totals, request.costs, request.gradients)
        )
        return replace(request, values=values, totals=totals, costs=costs, gradients=gradients)

    def _forward(self, sweep: Sweep, wanted: Request) -> Stage:
        crossing = [carry.after for carry in sweep.carries]
        crossing += [name for reduction in sweep.reductions for name in (reduction.name, reduction.count)]
        window = self._window(replace(wanted, values=(*wanted.values, *crossing)))
        needed = {*window.program.inputs, *(carry.boot for carry in sweep.carries)}
        return Stage(
            sweep,
            self._head(replace(self._plain, values=tuple(name for name in self.cut.frontier if name in needed))),
            window,
        )

    def _backward(self, number: int, inner: Request, outer: Request) -> Stage:
        cut, sweep = self.cut, self.cut.sweeps[number]
        later = [
            each
            for sweep in cut.sweeps[number:]
            for each in (*(c.after for c in sweep.carries), *(r.name for r in sweep.reductions))
        ]
        frozen = replace(self._plain, backward=True, frozen=True)
        partials = self._dense(cut.head, (reduction.name for reduction in sweep.reductions))
        head = replace(frozen, costs=outer.costs, gradients=partials, seeds=self._dense(cut.head, cut.frontier))
        window = replace(frozen, costs=inner.costs) if number else inner
        borders = self._dense(cut.window, (*(carry.name for carry in sweep.carries), *cut.frontier))
        window = replace(window, gradients=(*window.gradients, *borders), seeds=self._dense(cut.window, later))
        return Stage(sweep, self._head(head), self._window(window))

    def _dense(self, graph: Graph, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if graph.layers[name].type.kind == "dense")

    def _head(self, request: Request) -> Task:
        return self._executor.prepare(self.cut.head, request)

    def _window(self, request: Request) -> Task:
        return self._executor.prepare(self.cut.window, request, self.cut.fields)


class Cutter:
    """Makes the tasks for cutting a graph along each of its axes, when they are first needed."""

    def __init__(self, executor: Executor, graph: Graph) -> None:
        self._executor, self._graph = executor, graph
        self._made: dict[tuple[Request, frozenset[str]], CutTasks] = {}

    def axes(self, request: Request) -> list[frozenset[str]]:
        return find_axes(self._graph.needed_by(self._graph.layers[name] for name in request.layers))

    def tasks(self, request: Request, fields: frozenset[str]) -> CutTasks:
        if (request, fields) not in self._made:
            self._made[request, fields] = CutTasks(self._executor, Cut(self._graph, request, fields), request)
        return self._made[request, fields]
