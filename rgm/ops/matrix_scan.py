"""The recurrence of Mamba-2 and of the gated delta rule, whose state is a matrix for each head.

The kernels never form the states within a chunk. With `kept[t]` the decay from the chunk's start to step t, and
`decays[t, s]` that from step s to step t, what a vector x reads from the state at step t is

    kept[t] * x @ state + sum over s of decays[t, s] * (x @ key[s]) * update[s]

which for all steps together is a few matrix products. Backward computes the updates again, and so saves nothing.
A name that ends in `_t` is that of a transpose.
"""

from __future__ import annotations

import math

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.blocks import MAX_HEAD_SIZE, matmul, matmul_transposed, scale_row, transposed
from rgm.kernels.jit import inline, kernel, routine
from rgm.kernels.memory import WORKSPACE
from rgm.kernels.product import rows_from
from rgm.kernels.rows import add_multiple, clear, put
from rgm.kernels.simd import deposit, dot, load, matrix, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix
from rgm.ops.base import expect, require
from rgm.ops.chunks import CHUNK, ChunkOp, expect_chunk, in_order, zeroed_gradient
from rgm.ragged.value import Array
from rgm.tracing.loops import Step, loop
from rgm.tracing.tensors import Tensor, call

# The blocks of the workspace, by their shapes.
KEPT, D_LOG_KEPT = 0, 1  # [steps]
DECAYS, READS, OVERLAPS, D_SCORES = 2, 3, 4, 5  # [steps, steps]
ERRORS, UPDATES, D_UPDATES, D_FOUND, SPARE = 6, 7, 8, 9, 10  # [steps, a key or a value]
TRANSPOSE = 11  # [a key or a value, steps]
STATE = 12  # [a value, a key], which is larger than the others and so comes last
assert (STATE * CHUNK + MAX_HEAD_SIZE) * MAX_HEAD_SIZE < WORKSPACE


class MatrixScan(ChunkOp, stored_as="MatrixScan"):
    """A linear recurrence with a state S of [key size, value size] for each head, which gives `query @ S` at each step.

    A step multiplies S by `exp(log_decay)`, and then adds `outer(key, rate * value)`. Under the delta rule, it first
    takes `key @ S` from the value.

    Inputs: the states of all heads, row by row; the queries; the keys; the values; and for each head a log decay and a
    rate. There may be fewer heads of queries and keys than of values, and each then serves a run of those.

    Args:
        key_size: The size of one head's query and key.
        delta: Whether to follow the delta rule.
    """

    key_size: int
    delta: bool

    def infer(self, state: Type, queries: Type, keys: Type, values: Type, log_decays: Type, rates: Type) -> Type:
        heads, size = rates.width, self.key_size
        expect_chunk(state, size * values.width, queries, keys, values, log_decays, rates)
        expect(queries, "dense", keys.width, "the queries")
        expect(log_decays, "dense", heads, "the decays")
        require(values.width % heads == 0, f"values of size {values.width} do not divide among {heads} heads")
        is_shared_evenly = keys.width % size == 0 and heads % (keys.width // size) == 0
        require(is_shared_evenly, f"keys of size {keys.width} do not give {heads} heads {size} each")
        require(max(size, values.width // heads) <= MAX_HEAD_SIZE, f"a head's size is limited to {MAX_HEAD_SIZE}")
        return values

    def run(
        self, state: Array, queries: Array, keys: Array, values: Array, log_decays: Array, rates: Array
    ) -> tuple[Array, Array]:
        heads, out = rates.shape[1], np.empty_like(values)
        state = state.reshape(heads, self.key_size, -1)
        for step in range(len(values)):
            query, key = (each[step].reshape(-1, self.key_size) for each in (queries, keys))
            query, key = (np.repeat(each, heads // len(each), axis=0) for each in (query, key))
            state = np.exp(log_decays[step])[:, None, None] * state
            error = values[step].reshape(heads, -1) - (np.einsum("hk,hkv->hv", key, state) if self.delta else 0)
            state = state + np.einsum("h,hk,hv->hkv", rates[step], key, error)
            out[step] = np.einsum("hk,hkv->hv", query, state).ravel()
        return out, state.ravel()

    def _operands(self, emitter: Emitter, node: Node) -> list[object]:
        heads, key_heads = node.inputs[-1].width, node.inputs[1].width // self.key_size
        form = (heads, heads // key_heads, self.key_size, node.width // heads, self.delta)
        return [*self.chunks(node), *map(emitter.value, node.inputs), *form, emitter.workspace]

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return self.compute(emitter, scan, *self._operands(emitter, node))

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        d_inputs = [zeroed_gradient(emitter, each) for each in node.inputs[1:]]
        d_states = self.state_gradients(emitter, node)
        emitter.call(scan_backward, *self._operands(emitter, node), d_out, *d_inputs, *d_states)

    def onnx_run(self, node: Node, lengths: Tensor, state: Tensor, *blocks: Tensor) -> tuple[Tensor, Tensor]:
        heads, key_heads = node.inputs[-1].width, node.inputs[1].width // self.key_size
        size, steps, chunks = node.width // heads, blocks[0].count, lengths.count
        served = np.arange(heads) // (heads // key_heads)
        queries, keys = (x.reshape(steps, chunks, key_heads, 1, self.key_size)[:, :, served] for x in blocks[:2])
        values = blocks[2].reshape(steps, chunks, heads, 1, size)
        decays, rates = (x[:, :, :, None, None] for x in (call("Exp", blocks[3]), blocks[4]))

        def step(position: Tensor, state: Tensor) -> Step:  # the zeros after a chunk's end leave its state as it is
            key, state = keys[position], state * decays[position]
            error = values[position] - key @ state if self.delta else values[position]
            state = state + key.reshape(-1, heads, self.key_size, 1) * (error * rates[position])
            return Step([state], [queries[position] @ state])

        (after,), (out,), _ = loop(steps, [state.reshape(-1, heads, self.key_size, size)], step)
        return out, after.reshape(-1, self.key_size * node.width)


@inline
def _block(workspace: Floats, number: int, width: int) -> Matrix:
    """One of the blocks of the workspace, as a matrix of this width."""
    return matrix(workspace + number * CHUNK * MAX_HEAD_SIZE, width)


@inline
def _times(out: Floats, x: Floats, width: int) -> None:
    """out[:width] *= x[:width]."""
    for at in range(0, width, LANES):
        store(out + at, load(out + at) * load(x + at), width - at)


@routine
def _find_scores(workspace: Floats, number: int, x: Matrix, keys_t: Matrix, length: int, key_size: int) -> None:
    """Fill a block with decays[t, s] * (x[t] @ key[s]), which is 0 where s comes after t."""
    scores, decays = _block(workspace, number, CHUNK), _block(workspace, DECAYS, CHUNK)
    matmul(scores, False, x, keys_t, length, key_size, length)
    for step in range(length):
        _times(scores[step], decays[step], length)


@routine
def _find_updates(
    workspace: Floats,
    state: Matrix,
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    log_decays: Matrix,
    rates: Matrix,
    length: int,
    key_size: int,
    width: int,
    delta: bool,
) -> None:
    """Fill the blocks that forward and backward both need for one head.

    READS and OVERLAPS are the scores of the queries and of the keys. ERRORS are the values, less what the delta rule
    finds under their keys, and UPDATES are those times the rates.
    """
    kept, decays = _block(workspace, KEPT, CHUNK)[0], _block(workspace, DECAYS, CHUNK)
    clear(decays[0], CHUNK)
    for step in range(length):
        decay = math.exp(log_decays[step][0])
        kept[step] = decay * kept[step - 1] if step else decay
        scale_row(decays[step], decays[max(step - 1, 0)], decay, CHUNK)  # products stay exact where sums of logs cancel
        decays[step][step] = 1
    keys_t = transposed(_block(workspace, TRANSPOSE, CHUNK)[0], keys, length, key_size)
    _find_scores(workspace, READS, queries, keys_t, length, key_size)
    errors, updates = _block(workspace, ERRORS, width), _block(workspace, UPDATES, width)
    if delta:
        _find_scores(workspace, OVERLAPS, keys, keys_t, length, key_size)
        matmul(errors, False, keys, state, length, key_size, width)
    for step in range(length):
        error, overlaps = rows_from(errors, step, 0), rows_from(_block(workspace, OVERLAPS, CHUNK), step, 0)
        if delta:
            scale_row(error[0], error[0], kept[step], width)
            matmul(error, True, overlaps, updates, 1, step, width)
            scale_row(error[0], error[0], -1.0, width)
        put(error[0], delta, values[step], width)
        scale_row(updates[step], error[0], rates[step][0], width)


@inline
def _last_updates(workspace: Floats, length: int, width: int) -> Matrix:
    """Each step's update as it has decayed by the chunk's end, in the SPARE block."""
    out, updates = _block(workspace, SPARE, width), _block(workspace, UPDATES, width)
    for step in range(length):
        scale_row(out[step], updates[step], _block(workspace, DECAYS, CHUNK)[length - 1][step], width)
    return out


@kernel
def scan(
    start: int,
    stop: int,
    offsets: Ints,
    reverse: bool,
    states: Matrix,
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    log_decays: Matrix,
    rates: Matrix,
    heads: int,
    heads_per_key: int,
    key_size: int,
    width: int,
    delta: bool,
    workspace: Floats,
    out: Matrix,
    states_after: Matrix,
) -> None:
    """Run each chunk's recurrence, a head at a time. `width` is the size of one head's value."""
    kept, area = _block(workspace, KEPT, CHUNK)[0], key_size * width
    for chunk in range(start, stop):
        length = offsets[chunk + 1] - offsets[chunk]
        for head in range(heads):
            state, after = matrix(states[chunk] + head * area, width), matrix(states_after[chunk] + head * area, width)
            first_key = head // heads_per_key * key_size
            q = in_order(queries + first_key, offsets, chunk, reverse)
            k = in_order(keys + first_key, offsets, chunk, reverse)
            v = in_order(values + head * width, offsets, chunk, reverse)
            log_decay = in_order(log_decays + head, offsets, chunk, reverse)
            rate = in_order(rates + head, offsets, chunk, reverse)
            _find_updates(workspace, state, q, k, v, log_decay, rate, length, key_size, width, delta)

            y = in_order(out + head * width, offsets, chunk, reverse)
            matmul(y, False, q, state, length, key_size, width)
            for step in range(length):
                scale_row(y[step], y[step], kept[step], width)
            matmul(y, True, _block(workspace, READS, CHUNK), _block(workspace, UPDATES, width), length, length, width)
            scale_row(after[0], state[0], kept[length - 1] if length else 1.0, area)
            matmul_transposed(after, True, k, _last_updates(workspace, length, width), key_size, length, width)


@routine
def _carry_backward(
    workspace: Floats,
    state: Matrix,
    keys: Matrix,
    d_keys: Matrix,
    d_after: Matrix,
    length: int,
    key_size: int,
    width: int,
) -> None:
    """Start D_UPDATES and D_LOG_KEPT, and add to `d_keys`, from the gradient of the state after the chunk."""
    kept, d_log_kept = _block(workspace, KEPT, CHUNK)[0], _block(workspace, D_LOG_KEPT, CHUNK)[0]
    last, d_updates = _last_updates(workspace, length, width), _block(workspace, D_UPDATES, width)
    d_after_t = transposed(_block(workspace, STATE, width)[0], d_after, key_size, width)
    matmul(d_keys, True, last, d_after_t, length, width, key_size)
    matmul(d_updates, False, keys, d_after, length, key_size, width)
    d_log_kept[length - 1] = kept[length - 1] * dot(d_after[0], state[0], key_size * width)
    for step in range(length - 1):
        share = dot(d_updates[step], last[step], width)
        d_log_kept[step] = -share
        d_log_kept[length - 1] += share
        scale_row(d_updates[step], d_updates[step], _block(workspace, DECAYS, CHUNK)[length - 1][step], width)


@routine
def _read_backward(
    workspace: Floats,
    number: int,
    x: Matrix,
    d_x: Matrix,
    d_read: Matrix,
    keys: Matrix,
    d_keys: Matrix,
    state_t: Matrix,
    d_state: Matrix,
    updates_t: Matrix,
    length: int,
    key_size: int,
    width: int,
) -> None:
    """Add the gradients of what `x` reads from the state, apart from the updates'. Its scores are in block `number`."""
    kept, d_log_kept = _block(workspace, KEPT, CHUNK)[0], _block(workspace, D_LOG_KEPT, CHUNK)[0]
    scores, d_scores = _block(workspace, number, CHUNK), _block(workspace, D_SCORES, CHUNK)
    spare = _block(workspace, SPARE, key_size)
    matmul(spare, False, d_read, state_t, length, width, key_size)
    matmul(d_scores, False, d_read, updates_t, length, width, length)
    for step in range(length):
        d_log_kept[step] += kept[step] * dot(spare[step], x[step], key_size) + dot(d_scores[step], scores[step], step)
        for at in range(0, step, LANES):
            deposit(d_log_kept + at, 0.0 - load(d_scores[step] + at) * load(scores[step] + at), step - at, True)
        add_multiple(d_x[step], spare[step], kept[step], key_size)
        scale_row(spare[step], x[step], kept[step], key_size)
        _times(d_scores[step], _block(workspace, DECAYS, CHUNK)[step], length)
        if number == OVERLAPS:  # a key is read before its own update
            d_scores[step][step] = 0
    matmul_transposed(d_state, True, spare, d_read, key_size, length, width)
    matmul(d_x, True, d_scores, keys, length, length, key_size)
    matmul_transposed(d_keys, True, d_scores, x, length, length, key_size)


@routine
def _updates_backward(
    workspace: Floats, rates: Matrix, d_rates: Matrix, d_values: Matrix, length: int, width: int, delta: bool
) -> None:
    """Pass D_UPDATES on to the rates and values, and under the delta rule to D_FOUND and to the earlier updates."""
    d_updates, d_found = _block(workspace, D_UPDATES, width), _block(workspace, D_FOUND, width)
    for step in range(length - 1, -1, -1):
        if delta:
            later = rows_from(_block(workspace, OVERLAPS, CHUNK), step + 1, step)
            d_later = rows_from(d_found, step + 1, 0)
            matmul_transposed(rows_from(d_updates, step, 0), True, later, d_later, 1, length - 1 - step, width)
            scale_row(d_found[step], d_updates[step], -rates[step][0], width)
        add_multiple(d_values[step], d_updates[step], rates[step][0], width)
        d_rates[step][0] += dot(d_updates[step], _block(workspace, ERRORS, width)[step], width)


@kernel
def scan_backward(
    start: int,
    stop: int,
    offsets: Ints,
    reverse: bool,
    states: Matrix,
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    log_decays: Matrix,
    rates: Matrix,
    heads: int,
    heads_per_key: int,
    key_size: int,
    width: int,
    delta: bool,
    workspace: Floats,
    d_out: Matrix,
    d_queries: Matrix,
    d_keys: Matrix,
    d_values: Matrix,
    d_log_decays: Matrix,
    d_rates: Matrix,
    d_states: Matrix,
    accumulate: bool,
    d_states_after: Matrix,
) -> None:
    """The gradient of `scan`.

    It adds to the gradients of all inputs but the state, which follows `accumulate`. Those may share their rows.
    """
    kept, area = _block(workspace, KEPT, CHUNK)[0], key_size * width
    for chunk in range(start, stop):
        length = offsets[chunk + 1] - offsets[chunk]
        if not length:
            put(d_states[chunk], accumulate, d_states_after[chunk], heads * area)
            continue
        if not accumulate:
            clear(d_states[chunk], heads * area)
        for head in range(heads):
            state, first_key = matrix(states[chunk] + head * area, width), head // heads_per_key * key_size
            q = in_order(queries + first_key, offsets, chunk, reverse)
            k = in_order(keys + first_key, offsets, chunk, reverse)
            v = in_order(values + head * width, offsets, chunk, reverse)
            log_decay = in_order(log_decays + head, offsets, chunk, reverse)
            rate = in_order(rates + head, offsets, chunk, reverse)
            _find_updates(workspace, state, q, k, v, log_decay, rate, length, key_size, width, delta)

            d_state = matrix(d_states[chunk] + head * area, width)
            d_after = matrix(d_states_after[chunk] + head * area, width)
            d_q = in_order(d_queries + first_key, offsets, chunk, reverse)
            d_k = in_order(d_keys + first_key, offsets, chunk, reverse)
            d_v = in_order(d_values + head * width, offsets, chunk, reverse)
            d_rate = in_order(d_rates + head, offsets, chunk, reverse)
            d_y = in_order(d_out + head * width, offsets, chunk, reverse)
            add_multiple(d_state[0], d_after[0], kept[length - 1], area)
            _carry_backward(workspace, state, k, d_k, d_after, length, key_size, width)
            reads, d_updates = _block(workspace, READS, CHUNK), _block(workspace, D_UPDATES, width)
            matmul_transposed(d_updates, True, reads, d_y, length, length, width)
            _updates_backward(workspace, rate, d_rate, d_v, length, width, delta)

            state_t = transposed(_block(workspace, STATE, width)[0], state, key_size, width)
            updates = _block(workspace, UPDATES, width)
            updates_t = transposed(_block(workspace, TRANSPOSE, CHUNK)[0], updates, length, width)
            _read_backward(workspace, READS, q, d_q, d_y, k, d_k, state_t, d_state, updates_t, length, key_size, width)
            if delta:
                d_found = _block(workspace, D_FOUND, width)
                _read_backward(
                    workspace, OVERLAPS, k, d_k, d_found, k, d_k, state_t, d_state, updates_t, length, key_size, width
                )

            d_log_decay, total = in_order(d_log_decays + head, offsets, chunk, reverse), 0.0
            for step in range(length - 1, -1, -1):
                total += _block(workspace, D_LOG_KEPT, CHUNK)[0][step]
                d_log_decay[step][0] += total
