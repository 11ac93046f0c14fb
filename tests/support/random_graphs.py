"""Seeded random graphs and ragged batches."""

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.frames.groups import ROOT, Group
from rgm.graph.nodes import Parameter
from rgm.machine import Parameters
from rgm.ragged import InputType, from_nested

# Around the vector (4, 8, 16), panel (8, 16, 32) and tile (6) sizes of every target.
WIDTHS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33]
SMOOTH = ["tanh", "sigmoid", "stanh", "softrelu", "gelu", "linear", "softplus", "silu", "sin"]
MOVES = {}


def move(function):
    """Register a way to add to a graph. It takes the maker and a dense value, and returns a node or None."""
    MOVES[function.__name__] = function
    return function


class Maker:
    """Grows a random graph from a seed, by random moves, and makes batches for it.

    Every value has a shape: a tuple that names its levels. Values of equal shape have equal lengths.
    """

    def __init__(self, seed, moves=None):
        self.random = np.random.default_rng(seed)
        self.depth = int(self.random.integers(0, 4))
        self.moves = [MOVES[name] for name in moves or MOVES]
        inputs = {f"x{depth}": InputType("dense", self.width(), depth) for depth in range(self.depth + 1)}
        inputs |= {f"ids{depth}": InputType("ids", 7, depth) for depth in range(self.depth + 1)}
        inputs |= {"bag": InputType("sparse", 9, self.depth), "other": InputType("dense", self.width(), 1)}
        self.builder = Builder(inputs)
        self.shapes = {}
        self.scope = ROOT
        self.groups = 0
        for name, kind in inputs.items():
            self.note(self.builder.input(name), ("other",) if name == "other" else tuple(range(kind.depth)))

    def choice(self, items):
        return items[self.random.integers(len(items))]

    def chance(self, probability=0.5):
        return bool(self.random.random() < probability)

    def width(self):
        return self.choice(WIDTHS)

    def note(self, node, shape):
        self.shapes[node] = shape
        return node

    def add(self, op, *inputs, shape=None):
        node = self.builder.add(op, *inputs)
        return self.note(node, self.shapes[inputs[0]] if shape is None else shape)

    def weights(self, height, width):
        known = [each for each in self.builder.parameters.values() if (each.height, each.width) == (height, width)]
        if known and self.chance(0.3):
            return self.builder.weights(self.choice(known))
        name = f"w{len(self.builder.parameters)}"
        deviation = min(0.5, height**-0.5)
        return self.builder.weights(Parameter(name, height, width, initial_std=deviation, is_static=self.chance(0.1)))

    def values(self, kind="dense", shape=None):
        here = [node for node in self.shapes if node.type.scope is self.scope and node.type.kind == kind]
        return [node for node in here if shape in (None, self.shapes[node])]

    def pick(self, kind="dense", shape=None):
        """A random value of the current scope, or None. Recent ones are likelier, which makes graphs deep."""
        found = self.values(kind, shape)
        return (self.choice(found[-3:]) if self.chance(0.6) else self.choice(found)) if found else None

    def project(self, x, width):
        transposed = self.chance(0.2)
        shape = (width, x.width) if transposed else (x.width, width)
        return self.add(ops.Linear(transposed), x, self.weights(*shape))

    def partner(self, x, width=None):
        """Another value with the rows of x."""
        other, width = self.pick(shape=self.shapes[x]), width or x.width
        return other if other.width == width else self.project(other, width)

    def squash(self, x):
        return self.add(ops.Activate("tanh"), x)

    def grow(self, count):
        for _ in range(count):
            if x := self.pick():
                self.choice(self.moves)(self, x)

    def finish(self):
        """Cost the last few values, and name some others, wherever they are."""
        for number, node in enumerate(self.values()[-4:]):
            self.builder.name(f"cost{number}", self.squash(self.project(node, 2)))
        costs = list(self.builder.layers)
        for number in range(3):
            self.builder.name(f"value{number}", self.choice(list(self.shapes)))
        return self.builder.finish(costs, [name for name in self.builder.layers if name not in costs])

    def batch(self, count=None, longest=4):
        def lengths(depth):
            return [lengths(depth - 1) for _ in range(self.random.integers(0, longest + 1))] if depth else None

        def fill(shape, depth, kind):
            if depth:
                return [fill(item, depth - 1, kind) for item in shape]
            if kind.kind == "sparse":
                return [(self.random.integers(9), self.random.normal()) for _ in range(self.random.integers(3))]
            return self.random.integers(7) if kind.kind == "ids" else self.random.normal(size=kind.size)

        shapes = [lengths(self.depth) for _ in range(count or self.choice([1, 2, 3, 5, 8]))]
        return {
            name: from_nested(
                [fill(lengths(1) if name == "other" else each, kind.depth, kind) for each in shapes], kind
            )
            for name, kind in self.builder.inputs.items()
        }


@move
def linear(make, x):
    width = make.width()
    inputs = [x, *(make.pick(shape=make.shapes[x]) for _ in range(make.choice([0, 1, 2])))]
    terms = [make.project(each, width) for each in inputs]
    biases = [make.weights(1, width) for _ in range(make.choice([0, 1, 1, 2]))]
    return make.add(ops.Activate(make.choice(SMOOTH)), make.add(ops.Add(), *terms, *biases))


@move
def embedding(make, x):
    if ids := make.pick("ids"):
        width = make.width()
        embedded = make.add(ops.Lookup(), ids, make.weights(ids.width, width))
        return linear(make, embedded) if make.chance() else embedded
    return None


@move
def sparse(make, x):
    if rows := make.pick("sparse") or make.pick("ids"):
        if rows.type.kind == "sparse" and make.chance():
            return make.add(ops.SparseProduct(), rows, make.weights(rows.width, make.width()))
        return make.add(ops.Densify(rows.width), rows)
    return None


@move
def arithmetic(make, x):
    other = make.weights(1, x.width) if make.chance(0.3) else make.partner(x)
    combined = make.add(make.choice([ops.Add(), ops.Multiply()]), x, other)
    return make.add(ops.Affine(0.7, -0.1), combined) if make.chance() else make.squash(combined)


@move
def scale(make, x):
    return make.add(ops.Scale(), x, make.weights(1, 1) if make.chance(0.3) else make.squash(make.partner(x, 1)))


@move
def positive_function(make, x):
    positive = make.add(ops.Affine(1.0, 1.5), make.squash(x))
    if x.width % 2:
        positive = make.add(ops.Power(), positive, make.squash(make.add(ops.Columns(0, 1), x)))
    function = make.choice(["exp", "sqrt", "reciprocal", "log", "square", "abs", "relu", "brelu"])
    return make.add(ops.Activate(function), positive)


@move
def columns(make, x):
    offset = int(make.random.integers(x.width))
    part = make.add(ops.Columns(offset, int(make.random.integers(1, x.width - offset + 1))), x)
    joined = make.add(ops.Concat(), part, make.pick(shape=make.shapes[x]))
    return make.project(joined, make.width()) if make.chance() else joined


@move
def repeat_and_reduce(make, x):
    repeated = make.add(ops.Repeat(3, make.chance()), x)
    return make.squash(make.add(ops.Reduce(make.choice([1, 3, x.width]), make.chance()), repeated))


@move
def classify(make, x):
    probabilities = make.add(ops.Softmax(), make.project(x, 7))
    if label := make.pick("ids", make.shapes[x]):
        make.add(ops.CrossEntropy(), probabilities, label)
        if make.chance(0.3):
            make.add(ops.Mismatch(), make.add(ops.MaxId(), probabilities), label)


@move
def noise(make, x):
    salt = len(make.shapes)
    factors = [ops.DropoutMask(x.width, salt, 0.3), ops.Uniform(x.width, salt), ops.Constant((0.5,) * x.width)]
    return make.add(ops.Multiply(), x, make.add(make.choice(factors), x))


@move
def clip_gradient(make, x):
    # A limit that acts has no finite difference; the conformance cases test one.
    return make.add(ops.ClipGradient(1e6), x)


@move
def cell(make, x):
    size, functions = x.width, [make.choice(["tanh", "sigmoid", "stanh"]), make.choice(["sigmoid", "sigmoid", "tanh"])]
    if make.chance():
        weights = make.weights(size, 2 * size), make.weights(size, size)
        return make.add(ops.Gru(*functions), make.partner(x, 3 * size), x, *weights)
    lstm = ops.Lstm(*functions, make.choice(["tanh", "linear"]))
    out = make.add(lstm, make.partner(x, 4 * size), x, *([make.weights(1, 3 * size)] if make.chance(0.7) else []))
    return make.add(ops.CellState(), out) if make.chance(0.7) else out


@move
def pool(make, x):
    if not x.type.depth:
        return None
    levels = int(make.random.integers(1, x.type.depth + 1))
    shape = make.shapes[x][:-levels]
    if make.chance():
        return make.add(ops.Pool(make.choice(["max", "sum", "average", "sqrt"]), levels), x, shape=shape)
    fallback = make.pick(shape=shape) if make.chance() else None
    op = ops.FirstOrLast(make.chance(), levels)
    inputs = [x, make.project(fallback, x.width)] if fallback else [x]
    return make.add(op, *inputs, shape=shape)


@move
def attend(make, x):
    if x.type.depth:
        scores = make.add(ops.SequenceSoftmax(int(make.random.integers(1, x.type.depth + 1))), make.project(x, 1))
        make.add(ops.Scale(), x, scores)


@move
def expand(make, x):
    shape = make.shapes[x]
    if deeper := [node for node in make.values() if make.shapes[node][: len(shape)] == shape != make.shapes[node]]:
        like = make.choice(deeper)
        linear(make, make.add(ops.Expand(), x, like, shape=make.shapes[like]))


@move
def rearrange(make, x):
    if not x.type.depth:
        return None
    if make.chance(0.3):
        other = make.choice([node for node in make.values() if node.type.depth == x.type.depth])
        return make.add(ops.Join(), x, make.project(other, x.width), shape=tuple(object() for _ in make.shapes[x]))
    flat = make.add(ops.Flatten(), x, shape=(make.shapes[x],)) if make.chance() else x
    padding = [make.weights(4, x.width)] if make.chance() else []
    shifted = make.add(ops.Shift(make.choice([-2, -1, 1, 2]), 2), flat, *padding)
    return shifted if flat is x else make.add(ops.Regroup(), shifted, x, shape=make.shapes[x])


@move
def standardise(make, x):
    groups = make.choice([count for count in (1, 2, 3) if x.width % count == 0])
    # With a small epsilon, nearly equal columns would magnify rounding.
    return make.add(ops.Standardise(0.1, make.chance(), groups), x)


@move
def gaps(make, x):
    return make.add(ops.Gaps(), make.add(ops.Affine(1.0, 1.0), make.squash(x)))


def _tokens(make, x):
    """The rows of a sequence, at depth 1."""
    return make.add(ops.Flatten(), x, shape=(make.shapes[x],)) if x.type.depth > 1 else x


@move
def self_attend(make, x):
    # Only on the data's own levels: a memory's sequence may double at each step, and this takes the square of that.
    if x.type.depth and all(isinstance(level, int | str) for level in make.shapes[x]):
        heads = make.choice([1, 2, 3])
        projected = make.project(_tokens(make, x), 3 * heads * make.width())
        make.add(ops.SelfAttention(heads, make.chance()), projected)


@move
def scan_chunks(make, x):
    if not x.type.depth or len(make.scope.chain) == 3:
        return
    builder, tokens, reverse = make.builder, _tokens(make, x), make.chance(0.3)
    chunks = builder.add(ops.Chunk(make.choice([1, 2, 5, 32])), tokens)
    steps = builder.add(ops.Steps(Group("chunks", make.scope, reverse)), chunks)
    chunk = builder.add(ops.Enter(), steps, chunks)

    def projected(width, function="tanh", factor=1.0):
        product = builder.add(ops.Linear(), chunk, make.weights(x.width, width))
        return builder.add(ops.Affine(factor), builder.add(ops.Activate(function), product))

    if make.chance(0.4):
        window = make.choice([2, 3, 4])
        op, size, inputs = ops.CausalConv(reverse), (window - 1) * x.width, [chunk, make.weights(window, x.width)]
    else:
        (heads, key_heads), key_size, width = make.choice([(1, 1), (2, 1), (2, 2), (4, 2)]), make.width(), make.width()
        op, size = ops.MatrixScan(reverse, key_size, make.chance()), heads * key_size * width
        keys = [projected(key_heads * key_size, factor=key_size**-0.5) for _ in range(make.choice([1, 2, 2]))]
        gates = projected(heads, "softplus", -1.0), projected(heads, "sigmoid")
        inputs = [keys[0], keys[-1], projected(heads * width), *gates]
    state = builder.add(ops.Memory("dense", size), steps)
    output = builder.add(op, state, *inputs)
    builder.remember(state, builder.add(ops.StateAfter(size), output))
    rows = builder.add(ops.Flatten(), builder.add(ops.Exit(), steps, output))
    make.add(ops.Regroup(), rows, x, shape=make.shapes[x])


@move
def draw_id(make, x):
    chance = make.add(ops.Uniform(1, len(make.shapes)), x)
    drawn = make.add(ops.DrawId(), make.add(ops.Softmax(), make.project(x, 7)), chance)
    return make.add(ops.Lookup(), drawn, make.weights(7, make.width()))


def _small(make, cost, shape):
    """A cost, scaled down for later moves: a large value saturates a tanh, whose float32 slope then has few digits."""
    return make.add(ops.Affine(0.05), cost, shape=shape)


@move
def crf(make, x):
    labels = make.pick("ids", make.shapes[x])
    if x.type.depth and labels:
        size = make.choice([7, 8, 17])
        scores, weights = make.project(x, size), make.weights(size + 2, size)
        make.squash(_small(make, make.builder.add(ops.CrfCost(), scores, labels, weights), ()))
    if x.type.depth and make.chance():
        path = make.add(ops.Viterbi(), make.project(x, 7), make.weights(9, 7))
        make.add(ops.Lookup(), path, make.weights(7, make.width()))


@move
def ctc(make, x):
    labels = [node for node in make.values("ids") if node.type.depth]
    if x.type.depth and labels:
        longer = make.add(ops.Join(), x, x, shape=tuple(object() for _ in make.shapes[x])) if make.chance() else x
        probabilities = make.add(ops.Softmax(), make.project(longer, make.choice([8, 9])))
        make.squash(_small(make, make.builder.add(ops.CtcCost(7), probabilities, make.choice(labels)), ()))


@move
def score_candidates(make, x):
    if label := make.pick("ids", make.shapes[x]):
        classes, biased, cut = make.choice([7, 8, 21]), make.chance(), int(make.random.integers(x.width))
        widths = [width for width in (cut, x.width - cut, int(biased)) if width]
        if make.chance():
            tables = (make.weights(classes - 1, width) for width in widths)
            cost = make.builder.add(ops.TreeCost(classes, biased), x, label, *tables)
        else:
            distribution = tuple(make.random.dirichlet([2] * classes).tolist()) if make.chance() else ()
            chances = make.add(ops.Uniform(make.choice([1, 4, 9]), len(make.shapes)), x)
            tables = (make.weights(classes, width) for width in widths)
            cost = make.builder.add(ops.NoiseContrast(classes, biased, distribution), x, label, chances, *tables)
        _small(make, cost, make.shapes[x])


@move
def repeat_items(make, x):
    items = make.pick(make.choice(["ids", "sparse"]), make.shapes[x])
    if not items:
        return
    size, capacity = items.width, make.choice([1, 2, 5])
    record = make.add(ops.Constant((0.0,) * (4 * capacity + 1)), x)
    for each in (items, make.pick("ids", make.shapes[x]) or items, items)[make.choice([0, 1]) :]:
        record = make.builder.add(ops.RecentItems(size), record, make.builder.add(ops.ItemList(capacity), each))
    earlier = make.builder.add(ops.Columns(0, capacity), record)
    terms = make.add(ops.RepeatScores(), record, make.project(x, 5), make.weights(size, 1), shape=make.shapes[x])
    probabilities = make.add(ops.Softmax(), make.add(ops.AddAtItems(), make.project(x, size), earlier, terms))
    exact = make.add(ops.CrossEntropy() if items.type.kind == "ids" else ops.SetCrossEntropy(), probabilities, items)
    labels, chance = make.pick("ids", make.shapes[x]) or items, make.add(ops.Uniform(1, len(make.shapes)), x)
    labels = make.builder.add(ops.ItemList(make.choice([1, 3])), make.choice([labels, items]), chance)
    op = ops.SampledSoftmaxCost(size, True, make.choice([1, 4, 20]), tuple(make.random.integers(1, 4, size).tolist()))
    sampled = make.add(op, x, labels, chance, earlier, terms, make.weights(size, x.width), make.weights(size, 1))
    _small(make, make.add(ops.IfTraining(), sampled, exact), make.shapes[x])


def _memory(make, steps, outer):
    """A memory, and a function that closes it once the step has been written."""
    boot = make.choice(outer) if make.chance(0.6) else None
    if boot is None and make.scope.parent is ROOT and make.chance(0.3):
        boot = make.note(make.builder.add(ops.Broadcast(), make.weights(1, make.width())), ())
    width, depth = (boot.width, boot.type.depth) if boot else (make.width(), 0)
    shape = tuple(object() for _ in range(depth))
    memory = make.add(ops.Memory("dense", width, depth), steps, *([boot] if boot else []), shape=shape)

    def close():
        given = make.choice([node for node in make.values() if node.type.depth == depth][-4:])
        if given.width != width or make.chance(0.8):
            terms = [make.project(given, width)]
            if make.shapes[given] == shape and make.chance(0.8):
                terms.append(make.project(memory, width))
            given = make.squash(make.add(ops.Add(), *terms))
        make.builder.remember(memory, given)

    return close


def _id_memory(make, steps):
    boot = make.builder.bring(make.builder.add(ops.ConstantId(2, 7)), make.scope.parent)
    memory = make.add(ops.Memory("ids", 7), steps, boot, shape=())
    make.add(ops.Lookup(), memory, make.weights(7, make.width()))
    return lambda: make.builder.remember(memory, make.add(ops.MaxId(), make.project(make.pick(shape=()), 7)))


@move
def group(make, x):
    if not x.type.depth:
        x = make.choice([node for node in make.values() if node.type.depth] or [None])
    if x is None or len(make.scope.chain) == 3 or make.groups == 5:
        return
    make.groups += 1
    level, outer = make.shapes[x][0], make.values()
    everything = [*outer, *make.values("ids"), *make.values("sparse")]
    make.scope = Group(f"group{make.groups}", make.scope, make.chance(0.3))
    steps = make.builder.add(ops.Steps(make.scope), x)
    # Where an outer group steps over this level too, its items have the names of ours, but other lengths.
    below = {inner for node in everything if make.shapes[node][:1] == (level,) for inner in make.shapes[node][1:]}
    for node in everything:
        if make.shapes[node][:1] == (level,) and (node is x or make.chance()):
            make.add(ops.Enter(), steps, node, shape=make.shapes[node][1:])
        elif make.chance(0.15) and below.isdisjoint(make.shapes[node][:1]):
            make.add(ops.Static(), steps, node, shape=make.shapes[node])
    closers = [_memory(make, steps, outer) for _ in range(make.choice([0, 1, 1, 2]))]
    if make.chance(0.1):
        closers.append(_id_memory(make, steps))
    make.grow(make.choice([1, 3, 5]))
    if make.chance(0.6):
        group(make, make.pick())
        pool(make, make.values()[-1])
        make.grow(2)
    for close in closers:
        close()
    results, make.scope = [*make.values()[-2:], make.pick()], make.scope.parent
    for node in results:
        # Levels that were named inside the group differ from step to step, so they are new outside.
        inner = make.shapes[node]
        entered = any(make.shapes[each] == (level, *inner) for each in everything)
        make.add(ops.Exit(), steps, node, shape=(level, *(inner if entered else [object() for _ in inner])))


def random_case(seed, moves=None):
    """A random graph, its parameters and a batch. `moves` limits it to those."""
    make = Maker(seed, moves)
    make.grow(3)
    group(make, make.pick())
    make.grow(3)
    graph = make.finish()
    return graph, Parameters(graph.parameters, seed), make.batch()


def search(make, like):
    """Add a search to the current scope, with a random step. Its results are named, and no memory may read them."""
    outer, everything = make.values(), [*make.values(), *make.values("ids"), *make.values("sparse")]
    make.scope, beam = Group("search", make.scope), make.choice([1, 2, 3, 9])
    options = {
        "beam_size": beam,
        "max_length": make.choice([1, 3, 5]),
        "results": int(make.random.integers(beam + 1)),
        "length_penalty": make.choice([0.0, 0.0, 0.7]),
        "temperature": make.choice([0.0, 0.0, 0.6, 1.0]),
    }
    steps = make.builder.add(ops.Search(make.scope, 7, 0, 1, **options), like)
    for node in everything:
        if make.chance(0.3):
            make.add(ops.Static(), steps, node, shape=make.shapes[node])
    word = make.add(ops.Lookup(), make.add(ops.PreviousId(), steps, shape=()), make.weights(7, make.width()))
    closers = [_memory(make, steps, outer) for _ in range(make.choice([0, 1, 2]))]
    if make.chance(0.3):
        closers.append(_id_memory(make, steps))
    make.grow(5)
    for close in closers:
        close()
    # A running sum of all that the step has seen, so that two orders of the same ids do not tie.
    state = make.add(ops.Memory("dense", 7), steps, shape=())
    terms = [make.project(each, 7) for each in (word, state)]
    for node in make.values()[-8:-3]:
        pooled = make.add(ops.Pool("average", node.type.depth), node, shape=()) if node.type.depth else node
        terms.append(make.project(pooled, 7))
    hidden = make.squash(make.add(ops.Add(), *terms))
    make.builder.remember(state, hidden)
    probabilities = make.add(ops.Softmax(), make.add(ops.Affine(3.0), make.project(hidden, 7)))
    make.scope = make.scope.parent
    ids, scores = (make.builder.add(ops.Generated(wanted), steps, probabilities) for wanted in (False, True))
    embedded = make.builder.add(ops.Lookup(), ids, make.weights(7, 3))
    for name, node in {"ids": ids, "scores": scores, "embedded": embedded}.items():
        make.builder.name(name, node)


def random_search(seed):
    """A graph whose outputs come from a search, which may be inside groups."""
    make = Maker(seed)
    make.grow(3)
    group(make, make.pick())
    like = make.choice([node for node in make.shapes if make.chance() or node.type.scope is ROOT])
    make.scope = like.type.scope
    search(make, like)
    graph = make.builder.finish(outputs=list(make.builder.layers))
    return graph, Parameters(graph.parameters, seed), make.batch()
