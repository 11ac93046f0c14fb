"""The optimisers' kernels: clipping, the method, decay and averaging in one pass over each parameter.

`rule` holds one parameter's constants, and `now` and `clock` what changes with each update. `state` points into the
first of several planes, which are laid out as the parameters are and lie `stride` floats apart.

Each rank updates its own copy of the weights, so an update must give the same bits on every processor. Hence there is
no `fma` here, which some processors round once and others twice, and no estimated root under a `PORTABLE` rule.
"""

from __future__ import annotations

from rgm.kernels.jit import inline, kernel, routine
from rgm.kernels.simd import absolute, if_less, load, maximum, minimum, present, quick_sqrt, splat, sqrt, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, StoredIds, Vector

MOMENTUM, ADAGRAD, DECAYED_ADAGRAD, RMSPROP, ADADELTA, ADAM, ADAMAX = range(7)
# Of `rule`. L2 is added to the gradient, L1 and DIVISOR act after the step, and WEIGHT_DECAY before it.
METHOD, RATE_FACTOR, LIMIT, KEEP_1, TAKE_1, KEEP_2, TAKE_2, EPSILON, L2, L1, DIVISOR, WEIGHT_DECAY = range(12)
LAZY, PORTABLE = range(12, 14)
RATE, CORRECTION, SCALE, SHARE = range(4)  # of `now`. SHARE is this update's share of the average, or 0.
UPDATE, DECAYED_AT, AVERAGED_AT, WINDOW = range(4)  # of `clock`
VELOCITY, SQUARES, OTHER, LAST_FACTOR, MEAN = range(5)  # the planes
ALL_ROWS, ROWS_EVER_USED, ROWS_USED = range(3)  # the rows of a table that an update can change
HISTORY = 256  # the updates whose `now` is kept, for rows that have yet to take them
LARGEST = 1e38


@inline
def _clipped(gradient: Floats, at: int, scale: float, limit: float) -> Vector:
    if not present(gradient):
        return splat(0.0)
    return minimum(maximum(load(gradient + at) * scale, -limit), limit)


@inline
def _soft_threshold(w: Vector, rate: Vector, l1: float, divisor: float) -> Vector:
    size = maximum(absolute(w) - rate * l1, 0.0) / (rate * divisor + 1.0)
    return if_less(w, 0.0, 0.0 - size, size)


@inline
def _update_mean(mean: Floats, w: Vector, share: float, left: int) -> None:
    store(mean, (w - load(mean)) * share + load(mean), left)


@routine
def _adam(
    weights: Floats, gradient: Floats, state: Floats, stride: int, count: int, rule: Floats, now: Floats, batches: float
) -> None:
    """Adam, AdamW or Adamax on a run of elements."""
    keep_1, take_1, keep_2, take_2 = rule[KEEP_1], rule[TAKE_1], rule[KEEP_2], rule[TAKE_2]
    scale, limit, l2, epsilon, share = now[SCALE], rule[LIMIT], rule[L2], rule[EPSILON], now[SHARE]
    rate, l1, divisor = now[RATE] * rule[RATE_FACTOR], rule[L1] * batches, rule[DIVISOR] * batches
    step, kept = rate * now[CORRECTION], 1.0 - splat(rate * rule[WEIGHT_DECAY])
    is_adamax, shrinks, squares = rule[METHOD] == ADAMAX, l1 + divisor > 0, state + SQUARES * stride
    # Most of a table has no gradient, and only coasts on its moments. That is most of the work for a small model.
    is_driven = present(gradient) or l2 != 0 or is_adamax or shrinks or share != 0
    coasting = 0 if is_driven or rule[PORTABLE] else count - count % LANES
    for at in range(0, coasting, LANES):
        m, u = load(state + at) * keep_1, load(squares + at) * keep_2
        store(state + at, m, LANES)
        store(squares + at, u, LANES)
        store(weights + at, load(weights + at) * kept - m * step / (quick_sqrt(minimum(u, LARGEST)) + epsilon), LANES)
    for at in range(coasting, count, LANES):
        w, left = load(weights + at), count - at
        g = w * l2 + _clipped(gradient, at, scale, limit)
        m = load(state + at) * keep_1 + g * take_1
        if is_adamax:
            u = maximum(load(squares + at) * keep_2, absolute(g))
            w -= if_less(0.0, u, m * step / u, 0.0)
        else:
            u = load(squares + at) * keep_2 + g * g * take_2
            w = w * kept - m * step / (sqrt(u) + epsilon)
        if shrinks:
            w = _soft_threshold(w, splat(rate), l1, divisor)
        store(state + at, m, left)
        store(squares + at, u, left)
        store(weights + at, w, left)
        if share:
            _update_mean(state + MEAN * stride + at, w, share, left)


@inline
def _adaptive_factor(
    method: int, g: Vector, state: Floats, stride: int, left: int, rule: Floats, first: bool
) -> Vector:
    """What an adaptive method multiplies each element's rate by."""
    keep, take, epsilon, other = rule[KEEP_2], rule[TAKE_2], rule[EPSILON], state + OTHER * stride
    squares = g * g if first and method != ADADELTA else load(state + SQUARES * stride) * keep + g * g * take
    store(state + SQUARES * stride, squares, left)
    if method == ADADELTA:
        factor = sqrt((load(other) + epsilon) / (squares + epsilon))
        store(other, load(other) * keep + (factor * g) * (factor * g) * take, left)
        return factor
    if method == RMSPROP:
        mean = load(other) * keep + g * take
        store(other, mean, left)
        squares = maximum(squares - mean * mean, 0.0)  # rounding can take a variance below 0
    return 1.0 / sqrt(squares + epsilon)


@routine
def _sgd(
    weights: Floats,
    gradient: Floats,
    state: Floats,
    stride: int,
    count: int,
    rule: Floats,
    now: Floats,
    batches: float,
    first: bool,
) -> None:
    """Gradient descent with momentum on a run of elements, scaled by `_adaptive_factor` for the adaptive methods."""
    method, momentum, scale, limit, share = int(rule[METHOD]), rule[KEEP_1], now[SCALE], rule[LIMIT], now[SHARE]
    l2, l1, divisor = rule[L2], rule[L1] * batches, rule[DIVISOR] * batches
    base, shrinks = splat(now[RATE] * rule[RATE_FACTOR]), l1 + divisor > 0
    for at in range(0, count, LANES):
        w, g, left, rate = load(weights + at), _clipped(gradient, at, scale, limit), count - at, base
        if method != MOMENTUM:
            factor = _adaptive_factor(method, g, state + at, stride, left, rule, first)
            rate = base * factor
            if shrinks and rule[LAZY]:
                store(state + LAST_FACTOR * stride + at, factor, left)
        step = rate * (w * l2 + g)
        if momentum:
            step = load(state + at) * momentum + step
            store(state + at, step, left)
        w -= step
        if shrinks:
            w = _soft_threshold(w, rate, l1, divisor)
        store(weights + at, w, left)
        if share:
            _update_mean(state + MEAN * stride + at, w, share, left)


@inline
def _update(
    weights: Floats,
    gradient: Floats,
    state: Floats,
    stride: int,
    count: int,
    rule: Floats,
    now: Floats,
    update: int,
    batches: int,
) -> None:
    """Update a run of elements, with the decay of so many `batches`. A null gradient is zeros."""
    if rule[METHOD] >= ADAM:
        _adam(weights, gradient, state, stride, count, rule, now, batches)
    else:
        _sgd(weights, gradient, state, stride, count, rule, now, batches, update == 1)


@kernel
def update_dense(
    weights: Floats, gradient: Floats, state: Floats, stride: int, count: int, rule: Floats, now: Floats, clock: Ints
) -> None:
    """Update `count` elements of a parameter whose gradient is dense."""
    _update(weights, gradient, state, stride, count, rule, now, clock[UPDATE], 1)


@kernel
def update_table(
    weights: Floats,
    gradient: Floats,
    state: Floats,
    stride: int,
    width: int,
    rule: Floats,
    now: Floats,
    clock: Ints,
    slots: Ints,
    last_used: Ints,
    start: int,
    stop: int,
    changing: int,
    null: Floats,
) -> None:
    """Update a table's rows from `start` to `stop`, whether the batch used them or not. `null` is a null pointer."""
    row = start
    while row < stop:
        at, end = row * width, row + 1
        if slots[row]:
            last_used[row] = clock[UPDATE]
            _update(
                weights + at,
                gradient + (slots[row] - 1) * width,
                state + at,
                stride,
                width,
                rule,
                now,
                clock[UPDATE],
                1,
            )
        elif changing == ALL_ROWS or last_used[row]:
            while end < stop and not slots[end] and (changing == ALL_ROWS or last_used[end]):
                end += 1
            _update(weights + at, null, state + at, stride, (end - row) * width, rule, now, clock[UPDATE], 1)
        row = end


@kernel
def update_used_rows(
    weights: Floats,
    gradient: Floats,
    state: Floats,
    stride: int,
    width: int,
    rule: Floats,
    now: Floats,
    clock: Ints,
    used: Ints,
    last_used: Ints,
    height: int,
    thread: int,
    threads: int,
) -> None:
    """Update one thread's share of the rows that the batch used; with a null `used`, that is all rows.

    Each first catches up with the averaging that it missed, and takes the decay that it missed after its step.
    """
    count = used[0] if present(used) else height
    for slot in range(count * thread // threads, count * (thread + 1) // threads):
        row = used[1 + height + slot] if present(used) else slot
        at, missed = row * width, clock[UPDATE] - 1 - max(last_used[row], clock[AVERAGED_AT])
        if now[SHARE] and missed:
            for column in range(at, at + width, LANES):
                share = missed / (clock[WINDOW] - 1)
                _update_mean(state + MEAN * stride + column, load(weights + column), share, at + width - column)
        batches = clock[UPDATE] - max(last_used[row], clock[DECAYED_AT])
        _update(weights + at, gradient + slot * width, state + at, stride, width, rule, now, clock[UPDATE], batches)
        last_used[row] = clock[UPDATE]


@kernel
def catch_up_rows(
    weights: Floats,
    state: Floats,
    stride: int,
    width: int,
    rule: Floats,
    history: Floats,
    clock: Ints,
    last_used: Ints,
    changing: int,
    null: Floats,
    current: Ints,
    height: int,
    ids: StoredIds,
    count: int,
    thread: int,
    threads: int,
) -> None:
    """Let one thread's share of the rows `ids`, or with null of all, take the updates that they missed.

    `history` holds the `now` of each, at its number modulo `HISTORY`. The ids have not been checked yet.
    """
    for position in range(count):
        row = ids[position] if present(ids) else position
        if 0 <= row < height and row // 16 % threads == thread:
            at = row * width
            if changing == ALL_ROWS or last_used[row]:
                for update in range(current[row] + 1, clock[UPDATE] + 1):
                    now = history + 4 * (update % HISTORY)
                    _update(weights + at, null, state + at, stride, width, rule, now, update, 1)
            current[row] = clock[UPDATE]


@kernel
def update_current_rows(
    weights: Floats,
    gradient: Floats,
    state: Floats,
    stride: int,
    width: int,
    rule: Floats,
    now: Floats,
    clock: Ints,
    used: Ints,
    last_used: Ints,
    height: int,
    thread: int,
    threads: int,
    current: Ints,
) -> None:
    """Update one thread's share of the rows that the batch used, which `catch_up_rows` has brought up to date."""
    for slot in range(used[0]):
        row = used[1 + height + slot]
        if row // 16 % threads == thread:
            at = row * width
            _update(weights + at, gradient + slot * width, state + at, stride, width, rule, now, clock[UPDATE], 1)
            last_used[row] = current[row] = clock[UPDATE]
