"""The network that layer functions add to, and how it becomes a graph."""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, NoReturn

from rgm.builder import Builder
from rgm.errors import ConfigError, suggest
from rgm.frames.groups import ROOT, Group
from rgm.graph.nodes import Graph, Node, in_order, reachable
from rgm.layers.base.data import DataSources, DataStatement
from rgm.layers.base.layer import Layer, name_within
from rgm.layers.base.meanings import Meanings
from rgm.metrics import add_derived_layers
from rgm.ragged import InputType
from rgm.readers import Encoding
from rgm.spec.job import Evaluator, Job
from rgm.spec.settings import Settings

_open: ContextVar[Network] = ContextVar("network")


class PlacedError(ConfigError):
    """A `ConfigError` whose message already starts with its place in the config."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}" if place else problem)
        self.place = place
        self.problem = problem


class _StatedEvaluator(NamedTuple):
    """An evaluator as a config states it. It holds layers and not their names, since a link may yet be renamed."""

    kind: str
    name: str
    layers: Mapping[str, Layer]  # by role
    options: Mapping[str, Any]
    place: str


class Network:
    """The layers, evaluators, data and settings that a config states.

    Within `with Network() as network:`, layer functions add to it. `build_graph` then makes the graph to run.

    Args:
        config_args: The values that `get_config_arg` reads, as text by name.

    Example:
        with Network() as network:
            outputs(fc_layer(data_layer("x", 4), size=2))
        graph = network.build_graph({"x": dense_vector(4)})
    """

    def __init__(self, config_args: Mapping[str, str] | None = None) -> None:
        self.config_args = dict(config_args or {})
        self.read_config_args: set[str] = set()
        self.settings: Settings | None = None
        self.data_sources = DataSources()
        self.initial_values: dict[str, Any] = {}  # by parameter
        self.scope = ROOT  # the innermost open group
        self.layers: dict[str, Layer] = {}  # by full name
        self.aliases: dict[str, Layer] = {}  # other names that `Outputs` knows
        self.openings: dict[Group, Layer] = {}  # for each group, what builds the node that opens it
        self.inputs: list[tuple[Layer | str, str]] = []  # each with the place that named it
        self.outputs: list[tuple[Layer | str, str]] = []
        self.prints: list[Layer] = []
        self._order: list[Layer] = []  # of building, with the parts that have no name of their own
        self._evaluators: list[_StatedEvaluator] = []
        self._counters: Counter[str] = Counter()
        self._place: str | None = None
        self._tokens: list[Token[Network]] = []

    def __enter__(self) -> Network:
        self._tokens.append(_open.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _open.reset(self._tokens.pop())

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Let calls report this place, in place of the Python line that makes them."""
        before, self._place = self._place, place
        try:
            yield
        finally:
            self._place = before

    def name(self, given: str | None, prefix: str) -> str:
        """The given name, or else the next `__prefix_K__`."""
        if given is None:
            self._counters[prefix] += 1
            return f"__{prefix}_{self._counters[prefix] - 1}__"
        require(isinstance(given, str) and given, f"{prefix}: a name must be a string that is not empty, not {given!r}")
        return given

    def add(self, layer: Layer, *, named: bool = True) -> Layer:
        """Have a layer built in its turn. Unless `named`, it is a part of another, and its node gets no name."""
        if named:
            self._claim_name(layer)
        self._order.append(layer)
        return layer

    def add_evaluator(self, kind: str, name: str, layers: Mapping[str, Layer], options: Mapping[str, Any]) -> None:
        """Record an evaluator, with the layers that it reads by role."""
        self._evaluators.append(_StatedEvaluator(kind, name, layers, options, here()))

    def state_data(self, statement: DataStatement) -> None:
        """Record the config's statement of its data. A second one is refused."""
        sources = self.data_sources
        require(sources.statement is None, f"the data was already stated at {sources.place}")
        sources.statement, sources.place = statement, here()

    @property
    def evaluators(self) -> tuple[Evaluator, ...]:
        """The evaluators that were stated, in order."""
        return tuple(
            Evaluator(kind, name, {role: layer.full_name for role, layer in layers.items()}, options)
            for kind, name, layers, options, _ in self._evaluators
        )

    def members(self, group: Group) -> list[Layer]:
        """The named layers of a group, without those of its inner groups."""
        return [layer for layer in self.layers.values() if layer.scope is group]

    def output_layers(self) -> list[Layer]:
        """What `outputs` named. Without that call, the costs that nothing consumes, or else the last layer."""
        if self.outputs:
            return self._resolve(self.outputs)
        outermost = self.members(ROOT)
        if not outermost:
            raise ConfigError("the config defines no layers")
        consumed = {each for layer in self._order for each in layer.inputs}
        return [layer for layer in outermost if layer not in consumed and _costs_in(layer)] or outermost[-1:]

    def input_order(self) -> list[str]:
        """The data layers that `inputs` named, or else those in use, as a walk from the outputs meets them."""
        if self.inputs:
            layers = self._resolve(self.inputs)
            for layer in layers:
                if layer.layer_type != "data":
                    raise PlacedError(self.inputs[0][1], f"'{layer.name}' is not a data layer, so it is not an input")
        else:
            layers = in_order(self.output_layers(), lambda layer: layer.inputs) + self._required()
        return list(dict.fromkeys(layer.name for layer in layers if layer.layer_type == "data"))

    def build_graph(self, input_types: Mapping[str, InputType]) -> Graph:
        """The graph that a `RecurrentGradientMachine` runs.

        A layer that nothing uses is left out if its data is absent or does not fit.

        Args:
            input_types: What each data layer holds, by name.
        """
        return self.build_job(input_types).graph

    def build_job(self, input_types: Mapping[str, InputType], encoding: Encoding | None = None) -> Job:
        """The graph with its heads, evaluators and settings. The caller adds the data sources."""
        builder = Builder({name: self._widened(name, given) for name, given in input_types.items()})
        nodes, evaluators = self._build_layers(builder), self.evaluators
        for evaluator, stated in zip(evaluators, self._evaluators, strict=True):
            with placed_errors(stated.place, f"evaluator '{evaluator.name}': "):
                add_derived_layers(builder, evaluator)
        costs, outputs = self._costs_and_outputs(nodes)
        names = _names(costs), _names(outputs), [layer.full_name for layer in self.prints]
        meanings = Meanings(builder.finish(*names), encoding, nodes)
        implied = meanings.add_implied_evaluators(builder, evaluators, costs)
        return Job(
            builder.finish(*names),
            self.settings or Settings(),
            (*map(meanings.with_scores, evaluators), *implied),
            encoding,
            meanings.heads,
            meanings.vocabularies,
            initial_values=self.initial_values,
        )

    def _build_layers(self, builder: Builder) -> dict[Layer, Node]:
        nodes: dict[Layer, Node] = {}
        skipped = self._without_data(builder.inputs)
        for layer in self._order:
            if layer in skipped:
                continue
            builder.layer = layer.full_name
            with placed_errors(layer.place, f"{layer.layer_type} '{layer.full_name}': "):
                nodes[layer] = layer.build(builder, *(nodes[each] for each in layer.inputs))
                if self.layers.get(layer.full_name) is layer:
                    builder.name(layer.full_name, nodes[layer])
        return nodes

    def _widened(self, name: str, given: InputType) -> InputType:
        """A field's type, widened to its data layer's size if it is sparse: its data need not use the last column."""
        layer = self.layers.get(name)
        if layer and layer.layer_type == "data" and given.kind in ("binary", "sparse"):
            return replace(given, size=max(given.size, layer.size))
        return given

    def _costs_and_outputs(self, nodes: Mapping[Layer, Node]) -> tuple[list[Layer], list[Layer]]:
        """The layers to minimise and the layers to predict, by the rules that `outputs` describes."""
        named = self.output_layers()
        dense = [layer for layer in named if nodes[layer].type.kind == "dense"]
        costs = [layer for layer in dense if _costs_in(layer)]
        predicted = [each for layer in costs for cost in _costs_in(layer) for each in cost.predicts if each in nodes]
        return costs or dense, [layer for layer in named if layer not in costs] or predicted or named

    def _claim_name(self, layer: Layer) -> None:
        """Register a layer under its full name. Of two with one name, a link becomes NAME#2."""
        holder = self.layers.get(layer.full_name)
        if holder is not None:
            if not (layer.is_link or holder.is_link):
                problem = f"there is already a layer '{layer.full_name}', made at {holder.place}. Give it another name."
                raise PlacedError(layer.place, problem)
            link = layer if layer.is_link else holder
            candidates = (f"{link.name}#{number}" for number in count(2))
            link.name = next(name for name in candidates if name_within(name, link.scope) not in self.layers)
            self.layers[link.full_name] = link
        self.layers[layer.full_name] = layer

    def _resolve(self, named: Iterable[tuple[Layer | str, str]]) -> list[Layer]:
        known = self.layers | self.aliases
        for name, place in named:
            if isinstance(name, str) and name not in known:
                raise PlacedError(place, f"there is no layer '{name}'. {suggest(name, known)}")
        return list(dict.fromkeys(known[each] if isinstance(each, str) else each for each, _ in named))

    def _dependencies(self, layer: Layer) -> list[Layer]:
        opening = [self.openings[layer.scope]] if layer.scope in self.openings else []
        return [*layer.inputs, *layer.needs, *opening]

    def _required(self) -> list[Layer]:
        """The layers that the outputs, the evaluators and the printed layers depend on."""
        evaluated = [layer for stated in self._evaluators for layer in stated.layers.values()]
        return reachable([*self.output_layers(), *evaluated, *self.prints], self._dependencies)

    def _without_data(self, fields: Mapping[str, InputType]) -> set[Layer]:
        """The unused layers that depend on a data layer whose field is absent or does not fit."""
        unused = set(self._order) - set(self._required())
        users = defaultdict(list)
        for layer in unused:
            for dependency in self._dependencies(layer):
                users[dependency].append(layer)
        missing = [layer for layer in unused if layer.layer_type == "data" and not _fits(fields.get(layer.name), layer)]
        return set(reachable(missing, users.__getitem__))


def _fits(given: InputType | None, layer: Layer) -> bool:
    return given is not None and (given.kind == "ids" or given.size == layer.size)


def _costs_in(layer: Layer) -> list[Layer]:
    """The costs that a layer is made from, itself included."""
    return [each for each in reachable([layer], lambda each: each.inputs) if each.is_cost]


def _names(layers: Iterable[Layer]) -> list[str]:
    return list(dict.fromkeys(layer.full_name for layer in layers))


def current() -> Network:
    """The open network."""
    network = _open.get(None)
    if network is None:
        refuse("layers are made while a config is loaded, or within `with Network() as network:`")
    return network


def here() -> str:
    """The place of the user's call that led here."""
    network = _open.get(None)
    if network is not None and network._place is not None:
        return network._place
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("rgm", "contextlib", "dataclasses"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def refuse(problem: str) -> NoReturn:
    """Raise an error at the user's call.

    A layer's `build` runs after that call has returned. So it uses neither this nor `require`, but raises a plain
    `ConfigError`, which is given the layer's place and name.
    """
    raise PlacedError(here(), problem)


def require(condition: object, problem: str) -> None:
    """Raise an error at the user's call unless the condition holds."""
    if not condition:
        refuse(problem)


@contextmanager
def placed_errors(place: str = "", prefix: str = "") -> Iterator[None]:
    """Give a place to each `ConfigError` that has none: by default the user's call. `prefix` goes before its text."""
    try:
        yield
    except PlacedError:
        raise
    except ConfigError as error:
        raise PlacedError(place or here(), f"{prefix}{error}") from None
