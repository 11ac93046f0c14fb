"""A model's summary, as `rgm inspect` prints it: its layers, its data, and how it is run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rgm import passes
from rgm.debug.frames import FrameSchedule, frame_schedules, frames_of
from rgm.debug.listings import list_instructions, list_nodes
from rgm.debug.printing import id_name
from rgm.debug.statistics import FieldStatistics, RunningStatistics
from rgm.debug.text import count_of, escaped, shortened, tabulate
from rgm.errors import ConfigError, DataError, suggest
from rgm.graph.nodes import Graph, Parameter, Type
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.machine.search.split import generates, split
from rgm.passes.vectorise import Request, vectorise
from rgm.quantization.packed import stored_bytes
from rgm.ragged.value import Array
from rgm.readers.source import Batch, Batching, Source
from rgm.runtime.resources import format_size
from rgm.spec.initialisation import zero_parameters
from rgm.spec.job import Job
from rgm.spec.options import Conditions

_COUNTING_BATCH = 256
_FRAMES_SHOWN, _SEQUENCES_SHOWN, _RUNS_SHOWN, _PIECES_SHOWN = 8, 16, 2, 18
_NO_DATA = "Name some with --train_data or --test_data."


@dataclass(frozen=True)
class Subgraph:
    """A part of a model that runs as one program. Its `title` ends the headings of its sections."""

    title: str
    graph: Graph
    request: Request


def _subgraphs(graph: Graph) -> Iterator[Subgraph]:
    """The programs of training, or else of prediction. A search has one before it, and another for each step."""
    request = Request(costs=graph.costs, training=True, backward=True) if graph.costs else Request(graph.outputs)
    if not generates(graph, request):
        yield Subgraph("", graph, request)
    while generates(graph, request):
        cut = split(graph, request)
        for title, part in (("before", cut.before), ("each step of", cut.step)):
            yield Subgraph(f" ({title} search '{cut.search.group.name}')", part, Request(tuple(part.layers)))
        graph = cut.after


class Summary:
    """The sections of a job's summary. None of them reads the model's weights."""

    def __init__(self, job: Job, conditions: Conditions, without_passes: Sequence[str], max_samples: int) -> None:
        self._budget, self._threads = conditions.memory_budget or job.settings.memory_budget, conditions.threads
        self._job, self._graph, self._max_samples = job, job.graph, max_samples
        self._without, self._passes = without_passes, passes.choose(without_passes)
        named = {"train": job.train, "dev": job.dev, "test": job.test}
        self._sources = {name: source for name, source in named.items() if source is not None}
        self._parts = list(_subgraphs(job.graph))

    def sections(self, show: Sequence[str]) -> Iterator[str]:
        """The text of the named views in turn, or with no names an overview."""
        views = {
            "layers": self._layers,
            "data": self._data,
            "frames": self._frames,
            "memory": self._memory,
            "passes": self._graphs,
            "program": self._program,
        }
        if unknown := [name for name in show if name not in (*views, "all")]:
            raise ConfigError(f"there is no view '{unknown[0]}' to show. {suggest(unknown[0], views)}")
        if not show:
            yield from self._overview()
        for name in views if "all" in show else show:
            yield from views[name]()

    @cached_property
    def _zeros(self) -> Parameters:
        """Parameters of zeros, which will do since no view depends on their values."""
        return zero_parameters(self._graph)

    def _stages(self, part: Subgraph) -> list[tuple[str, Graph]]:
        return list(passes.stages(vectorise(part.graph, part.request), self._passes))

    def _overview(self) -> Iterator[str]:
        yield from self._layers()
        if self._sources:
            yield from self._data()
            yield from self._frames()
            yield from self._memory()
        for part in self._parts:
            rows = [(name, *_loop_counts(graph)) for name, graph in self._stages(part)]
            yield _section(f"Passes{part.title}", tabulate(("after", "nodes", "in loops", "loops"), rows))
        yield "--show passes lists the graph after each pass, and --show program the instructions."

    def _layers(self) -> Iterator[str]:
        graph, owned = self._graph, self._graph.parameters_by_layer()
        by_role = {"input": graph.inputs, "output": graph.outputs, "cost": graph.costs}
        rows, counted = [], set[str]()
        for name, node in graph.visible_layers.items():
            own = [graph.parameters[each] for each in owned.get(name, ())]
            shapes = [_weights_shape(each) + (" (shared)" if each.name in counted else "") for each in own]
            count = sum(each.size for each in own if each.name not in counted)
            counted.update(each.name for each in own)
            roles = ", ".join(role for role, names in by_role.items() if name in names)
            rows.append((name, roles, _sample_shape(node.type), count or "", " + ".join(shapes)))
        total = sum(each.size for each in graph.parameters.values())
        static = sum(each.size for each in graph.parameters.values() if each.is_static)
        size = format_size(sum(map(stored_bytes, graph.parameters.values())))
        summary = f"{count_of(total, 'parameter')} ({size})" + (f", {static:,} static" if static else "")
        table = tabulate(("name", "role", "shape of a sample", "parameters", "weights"), rows)
        yield _section("Layers", [*table, summary + ". A * is a level of nesting, of any length."])

    def _data(self) -> Iterator[str]:
        if not self._sources:
            raise DataError(f"there is no data to count. {_NO_DATA}")
        for name, source in self._sources.items():
            samples, fields = self._count(source)
            rows = [
                (field, " > ".join(map(_format_lengths, found.lengths)) or "-", self._contents(field, found))
                for field, found in fields.items()
            ]
            whole = samples < self._max_samples or samples == source.sample_count
            title = f"Data: {name}, {'' if whole else 'the first '}{count_of(samples, 'sample')}"
            yield _section(title, tabulate(("field", "lengths: least/mean/most", "contents"), rows))

    def _frames(self) -> Iterator[str]:
        batch, part = self._first_batch, self._parts[0]
        with batch.located():
            found = frame_schedules(part.graph, self._stages(part)[-1][1], batch.fields)
        lines = [line for each in found for line in _schedule_lines(each)]
        title = f"Frames of the first batch{part.title}, {count_of(len(batch), 'sample')}"
        yield _section(title, lines or ["No group keeps a loop here, so nothing runs frame by frame."])

    def _memory(self) -> Iterator[str]:
        batch, part = self._first_batch, self._parts[0]
        title = f"Memory for the values{' and gradients' if part.request.backward else ''} of the first batch"
        if len(self._parts) > 1:
            yield _section(title, ["It depends on what the search finds, so it cannot be planned."])
            return
        machine = RecurrentGradientMachine(
            self._graph,
            self._zeros,
            threads=self._threads,
            memory_budget=self._budget,
            truncate=self._job.settings.truncate,
            without_passes=self._without,
        )
        with batch.located():
            pieces = machine.memory_plan(batch.fields, backward=part.request.backward)
        rows, peaks = [], dict[int, int]()
        for each in pieces:
            samples = _few(each.samples + 1)
            rows.append((each.thread + 1, samples, format_size(each.bytes), len(each.windows) or ""))
            peaks[each.thread] = max(peaks.get(each.thread, 0), each.bytes)
        peak = sum(peaks.values())
        summary = f"At most {format_size(peak)} at once, of a budget of {format_size(machine.memory_budget)}."
        table = tabulate(("thread", "samples", "memory", "windows"), rows)
        yield _section(title, [*shortened(table, _PIECES_SHOWN), summary])

    def _graphs(self) -> Iterator[str]:
        for part in self._parts:
            before: list[str] = []
            for name, graph in self._stages(part):
                listing, title = list_nodes(graph), f"After {name}{part.title}: {count_of(len(graph.nodes), 'node')}"
                yield _section(title, ["no change"] if listing == before else listing)
                before = listing

    def _program(self) -> Iterator[str]:
        for part in self._parts:
            machine = RecurrentGradientMachine(part.graph, self._zeros, threads=1, without_passes=self._without)
            program = machine.task(part.request).program
            work = "Forward and backward" if part.request.backward else "Forward"
            plan = {at: each for at, each in program.instructions.items() if at < program.planned_until}
            rest = {at: each for at, each in program.instructions.items() if at not in plan}
            for title, code in (("Plan, which sorts each batch", plan), (work, rest)):
                yield _section(f"{title}{part.title}: {count_of(len(code), 'instruction')}", list_instructions(code))

    def _count(self, source: Source) -> tuple[int, dict[str, FieldStatistics]]:
        samples, fields = 0, {name: FieldStatistics(kind) for name, kind in source.input_types.items()}
        for batch in source.batches(Batching(_COUNTING_BATCH)):
            taken = min(len(batch), self._max_samples - samples)
            for name in fields.keys() & batch.fields.keys():
                fields[name].add(batch.fields[name].slice(0, taken))
            if (samples := samples + taken) == self._max_samples:
                break
        return samples, fields

    def _contents(self, field: str, found: FieldStatistics) -> str:
        if found.numbers.count:
            numbers, size = found.numbers, count_of(found.type.size, "number")
            return f"{size}, from {numbers.low:.3g} to {numbers.high:.3g}, mean {numbers.mean:.3g}"
        if not found.occurrences.any():
            return "nothing"
        names = self._job.encoding.names(field) if self._job.encoding else None
        commonest = " ".join(f"{id_name(id, names)} ({share:.0%})" for id, share in found.commonest(4))
        return f"{np.count_nonzero(found.occurrences):,} of {found.type.size:,} ids occur: {commonest}"

    @cached_property
    def _first_batch(self) -> Batch:
        for source in self._sources.values():
            for batch in source.batches(self._job.batching()):
                return batch
        raise DataError(f"there is no data to take a batch from. {_NO_DATA}")


def _section(title: str, lines: Iterable[str]) -> str:
    return "\n".join([title, *(f"  {line}" for line in lines), ""])


def _weights_shape(parameter: Parameter) -> str:
    form = parameter.quantization
    return f"{parameter.height}x{parameter.width}" + (f" int{form.bits}" if form else "")


def _sample_shape(kind: Type) -> str:
    row = {"ids": f"id < {kind.width}", "sparse": f"{kind.width} sparse"}.get(kind.kind, str(kind.width))
    return "* x " * kind.levels + row


def _format_lengths(lengths: RunningStatistics) -> str:
    if not lengths.count:
        return "-"
    text = f"{lengths.low:.0f}/{lengths.mean:.1f}/{lengths.high:.0f}"
    return f"{text} ({lengths.zeros:,} empty)" if lengths.zeros else text


def _few(numbers: Array) -> str:
    """The first and last few numbers, on one line."""
    return " ".join(map(str, shortened(numbers.tolist(), _SEQUENCES_SHOWN)))


def _schedule_lines(found: FrameSchedule) -> Iterator[str]:
    group, runs = found.group, found.runs
    unit = "sample" if len(group.chain) == 1 else "sequence"
    steps, sequences = sum(int(each.sum()) for each in runs), sum(map(len, runs))
    counts = f"{count_of(sequences, unit)}, {count_of(steps, 'step')}, {count_of(found.frame_count, 'frame')}"
    yield f"group '{group.name}'{' (reversed)' if group.reverse else ''}: {counts}"
    if len(group.chain) > 1 and not found.within:
        yield f"  it needs no memory of '{group.chain[-2].name}', so all its sequences are sorted together"
    for number, lengths in enumerate(runs[:_RUNS_SHOWN]):
        indent = "    " if found.within else "  "
        if found.within:
            yield f"  in frame {number + 1} of '{found.within[-1].name}':"
        yield f"{indent}lengths:  {_few(lengths)}"
        for each in shortened(list(enumerate(frames_of(lengths, group.reverse), 1)), _FRAMES_SHOWN):
            if isinstance(each, str):
                yield indent + each
            else:
                frame, (running, _) = each
                yield f"{indent}frame {frame}:  {unit}{'s' if len(running) > 1 else ''} {_few(running + 1)}"
    if len(runs) > _RUNS_SHOWN:
        yield f"  and so on, in {count_of(len(runs) - _RUNS_SHOWN, 'more frame')} of '{found.within[-1].name}'"


def _loop_counts(graph: Graph) -> tuple[int, int, int]:
    """The numbers of nodes, of nodes in loops, and of loops."""
    looping = [node for node in graph.nodes if node.recurrences]
    return len(graph.nodes), len(looping), len({loop for node in looping for loop in node.loops})


def in_brief(job: Job) -> str:
    """A model in a few lines: its size, what it reads and what it predicts."""
    graph = job.graph
    predicted = [job.heads[layer].field for layer in graph.outputs]
    lines = {
        "reads": [_input_in_brief(job, name) for name in graph.inputs_needed_by(graph.outputs)],
        "predicts": [
            _input_in_brief(job, field) if field else escaped(layer)
            for field, layer in zip(predicted, graph.outputs, strict=True)
        ],
        "weights in": shortened([escaped(name) for name, own in graph.parameters_by_layer().items() if own], 12),
    }
    size = count_of(sum(each.size for each in graph.parameters.values()), "weight")
    return "\n".join(
        [f"Model of {size}", *(f"  {title:10}  {', '.join(each)}" for title, each in lines.items() if each)]
    )


def _input_in_brief(job: Job, name: str) -> str:
    """An input's name and type, as in 'words (1,200 values, nested 1 deep)'."""
    given, field = job.graph.inputs[name], job.encoding.fields.get(name) if job.encoding else None
    if field and field.kind == "time":
        holds = "time"
    elif given.kind == "dense":
        holds = "a number" if given.size == 1 else f"{given.size:,} numbers"
    elif given.kind == "ids":
        holds = f"{given.size:,} values"
    else:
        holds = f"sets of {given.size:,} values"
    nesting = f", nested {given.depth} deep" if given.depth else ""
    return escaped(f"{name} ({holds}{nesting})")
