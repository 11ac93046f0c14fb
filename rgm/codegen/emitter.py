"""The emitter: it collects the instructions and buffers that ops ask for into blocks, one for each loop."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from rgm.codegen import abi, control
from rgm.codegen.bindings import Bindings, Packing
from rgm.codegen.holder import ProgramGradientHolder
from rgm.codegen.instructions import Instruction, InstructionBlock, Label
from rgm.codegen.planner import PlanEmitter
from rgm.frames.operands import Operand
from rgm.frames.spaces import Space
from rgm.graph.emitter import Carried, OutputBuffer, ResultTable, Rows, Storage
from rgm.graph.nodes import Graph, Node, Type
from rgm.kernels.jit import Kernel, address_of
from rgm.kernels.memory import allocate, round_up
from rgm.kernels.product import GRADIENT_ROWS, Product
from rgm.kernels.rows import add_rows
from rgm.kernels.sums import BLOCK, count_rows
from rgm.kernels.tiles import PANEL
from rgm.ops import Weights
from rgm.passes.rewrite import common_loops
from rgm.passes.vectorise import Request
from rgm.quantization.packed import QuantizedMatrix
from rgm.ragged.value import Array

# A product is split between threads only if it has this many weights, and this many multiply-adds for each.
SMALLEST_WEIGHTS = 2**14
SMALLEST_PART = 2**16  # handing it over costs about a third of this

Range = tuple[Operand, Operand]  # the start and stop of some rows


class ProgramEmitter:
    """The `Emitter` that writes the forward and backward passes of one program.

    `flowing` holds the nodes that need a gradient.
    """

    workspace = abi.WORKSPACE

    def __init__(
        self, graph: Graph, bindings: Bindings, plan: PlanEmitter, flowing: set[Node], request: Request
    ) -> None:
        self.graph, self.bindings, self.plan = graph, bindings, plan
        self.precision, self.is_backward = request.precision, False
        self.holder = ProgramGradientHolder(self, request.truncate)
        self.results = ResultTable()
        self.values: dict[Node, Rows] = {}
        self.saved: dict[Node, tuple[Rows, ...]] = {}
        self.packs: dict[Packing, Array] = {}
        self.constants: dict[tuple[float, ...], Array] = {}
        self.own_job = plan.number()  # the running thread's job, or null if no other thread will help with products
        self.largest_split = 0  # the most weights in a product that can be split
        self.cotangents: dict[str, Operand] = {}
        self.block = InstructionBlock()
        self.end_of_forward = Label()
        self.node: Node
        self._flowing = flowing
        self._readers = Counter(
            source
            for node in graph.nodes
            for position, source in enumerate(graph.sources(node))
            if position not in node.op.unread_inputs
        )

    # Operands

    def value(self, node: Node) -> Rows:
        return self.bindings.weights(node.op) if isinstance(node.op, Weights) else self.values[node]

    def source_values(self, node: Node) -> list[Rows | Carried]:
        if self.is_carried(node):
            return [*map(self.value, node.inputs), Carried(lambda: self.values[self.graph.memories[node]])]
        return list(map(self.value, self.graph.sources(node)))

    def is_carried(self, node: Node) -> bool:
        """Whether the node is a memory in one loop with its source. Any other memory is an ordinary gather."""
        if node not in self.graph.memories or not node.loops:
            return False
        return node.loops[-1].group is node.space.scope and self.graph.memories[node].loops == node.loops

    def rows(self, like: Node, space: Space | None = None) -> Rows:
        # If one frame at a time is all that is ever needed, linking makes the buffer hold just that.
        stride, item_bytes = (like.width, 4) if like.type.kind in ("dense", "weights") else (1, 8)
        storage = Storage(space or like.space, stride * item_bytes, self.plan.number(), like.layer)
        self.block.items.append(storage)
        return Rows(storage.word, stride, storage)

    def may_overwrite(self, node: Node) -> bool:
        needed_again = node in self._flowing and node.op.reads_output
        return not (node.is_weights or node.op.is_view or needed_again) and self._readers[node] == 1

    def overwriting(self, node: Node) -> Rows:
        return self.values[node] if self.may_overwrite(node) else self.rows(node, self.node.space)

    def claim(self, node: Node) -> Rows:
        out = self.overwriting(node)
        if not self.may_overwrite(node):
            self.call(add_rows, self.node.space, out, False, self.value(node), node.width, 1.0, 0.0)
        return out

    def constant(self, row: Sequence[float]) -> Rows:
        array = self.constants.setdefault(tuple(row), allocate(len(row)))
        array[:] = row
        return Rows(abi.ZERO + address_of(array), 0)

    def seed(self, name: str, width: int) -> Rows:
        self.cotangents[name] = self.plan.number()
        return Rows(self.cotangents[name], width)

    def packed(self, weights: Node, transposed: bool, precision: str = "float32") -> Array:
        assert isinstance(weights.op, Weights)
        packing = Packing(weights.op, transposed, precision)
        return self.packs.setdefault(packing, self.bindings.packed(packing))

    def quantized(self, node: Node) -> QuantizedMatrix | None:
        return self.bindings.quantized(node.op) if isinstance(node.op, Weights) else None

    def result(self, rows: Rows, kind: Type, space: Space) -> OutputBuffer:
        if rows.storage:
            rows.storage.kept = True
        if kind.field:
            self.plan.field(kind.field, "rows")  # sparse rows are read from the batch
        self.plan.get(space.count)
        return OutputBuffer(rows, kind, space)

    # Gradients

    def wants(self, node: Node) -> bool:
        return node in self._flowing

    def gradient(self, node: Node) -> tuple[Rows, bool]:
        return self.holder.writable(node)

    def share(self, node: Node, gradient: Rows) -> None:
        if self.wants(node):
            self.holder.share(node, gradient)

    # Instructions

    def call(self, kernel: Kernel, *operands: Any) -> None:
        if operands and isinstance(operands[0], Space):
            with self._in_blocks(self.bounds(operands[0]), operands) as rows:
                self._emit(kernel, *rows, *operands[1:])
        else:
            self._emit(kernel, *operands)

    def _emit(self, kernel: Kernel, *operands: Any) -> None:
        words = [word for each in operands for word in (self.bounds(each) if isinstance(each, Space) else [each])]
        self.block.items.append(Instruction(kernel, self.plan.resolve(words), self.node.layer))

    @contextmanager
    def _in_blocks(self, rows: Range, operands: Sequence[Any], rows_in_term: int = 1) -> Iterator[Range]:
        """Loop over blocks of the rows, if a call with these operands adds them up in the gradients of weights."""
        gradients = [each.sums for each in operands if isinstance(each, Rows) and each.sums]
        if not gradients:
            yield rows
            return
        (first, end), size = rows, BLOCK * rows_in_term
        start, stop, again, done = self.plan.number(), self.plan.number(), Label(), Label()
        opening = (start.address, stop.address, first, end, size, None, done)
        self.block.items += [Instruction(control.next_block, opening, self.node.layer, joins_at=done), again]
        yield start, stop
        for totals, counts, spilled, _, height, width in gradients:
            self._emit(count_rows, start, stop, rows_in_term, totals, counts, spilled, height, width)
        self._emit(control.next_block, start.address, stop.address, stop, end, size, again, None)
        self.block.items.append(done)

    def split(self, product: Product, rows: Range | None = None) -> None:
        start, stop = rows or self.bounds(self.node.space)
        kernel, depth, width, operands = product
        workspaces, size = self.bindings.workspaces, depth * width
        share = round_up(-(-width // len(workspaces)), PANEL)
        columns = range(0, width, share)
        parts, whole, done = Label(), Label(), Label()
        if len(columns) > 1 and size >= SMALLEST_WEIGHTS:
            self.largest_split = max(self.largest_split, size)
            # One row takes as long as two, since it waits for the weights.
            smallest = SMALLEST_PART * len(columns)
            fewest_rows = 1 if 2 * size >= smallest else -(-smallest // size)
            fork = (self.own_job, self.bindings.part_jobs, start, stop, fewest_rows, parts, whole, done, len(columns))
            self.block.items += [Instruction(self.bindings.share_out, fork, self.node.layer, joins_at=done), parts]
            for column, workspace in zip(columns, workspaces, strict=False):
                self._emit(kernel, start, stop, *operands(column, min(share, width - column), workspace))
            self.block.items.append(whole)
        self._emit(kernel, start, stop, *operands(0, width, self.workspace))
        self.block.items.append(done)

    def defer(self, kernel: Kernel | Product, *operands: Any) -> None:
        space = self.node.space

        def run(rows: Range) -> None:
            if isinstance(kernel, Product):
                with self._in_blocks(rows, kernel.operands(0, kernel.width, None), GRADIENT_ROWS) as block:
                    self.split(kernel, block)
            else:
                with self._in_blocks(rows, operands) as block:
                    self._emit(kernel, *block, *operands)

        if not self.node.deferred:
            run(self.bounds(space))
            return
        start, stop, pending = self.plan.number(), self.plan.number(), self.plan.number()

        def collect(reached: Operand, enough: int) -> None:
            self.call(control.collect_rows, start.address, stop.address, pending.address, reached, enough)
            run((start, stop))

        with self._writing_to(self._enclosing(0)):
            self.call(control.assign, pending.address, space.count)
        collect(self.bounds(space)[0], GRADIENT_ROWS // 2)  # few enough to be still in cache
        with self.after_loops():
            collect(abi.ZERO, 0)

    def bounds(self, space: Space) -> Range:
        """The start and stop of a space's rows: in the current frame, or outside a loop in the whole batch."""
        if not self.block.loops:
            return abi.ZERO, self.plan.get(space.count)
        if space not in self.block.bounds:
            self.block.bounds[space] = self.plan.number(), self.plan.number()
        return self.block.bounds[space]

    def around(self, node: Node) -> AbstractContextManager[None]:
        """Write to the innermost open block that also holds this node, ahead of the loops that are open in it."""
        return self._writing_to(self._enclosing(len(common_loops(node.loops, self.block.loops))))

    def after_loops(self) -> AbstractContextManager[None]:
        return self._writing_to(InstructionBlock(items=self._enclosing(1).after) if self.block.loops else self.block)

    def _enclosing(self, depth: int) -> InstructionBlock:
        block = self.block
        while block.parent and len(block.loops) > depth:
            block = block.parent
        return block

    @contextmanager
    def _writing_to(self, block: InstructionBlock) -> Iterator[None]:
        current, self.block = self.block, block
        yield
        self.block = current
