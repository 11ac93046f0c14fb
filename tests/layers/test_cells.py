"""The recurrent cells and self-attention, against their published equations in NumPy, a step at a time."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from networks import dense, graph_of, ids, machine_of, predict
from oracle import Oracle, assert_same

import rgm
from rgm import layers as L
from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError, DataError
from rgm.graph import reference
from rgm.graph.nodes import Parameter
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.metrics.targets import targets_of
from rgm.ragged import Ragged, from_nested

RANDOM = np.random.default_rng(0)
SIZE, HEADS = 6, 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def rms(x, epsilon):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon)


def gate(w, role, x, h):
    return x @ w(role) + h @ w(f"{role}_state") + w(f"{role}_bias")[0]


def convolved(filters, xs):
    padded = np.vstack([np.zeros((len(filters) - 1, xs.shape[1])), xs])
    return np.reshape([(padded[t : t + len(filters)] * filters).sum(axis=0) for t in range(len(xs))], xs.shape)


def gru_step(w, x, h):
    reset, update = sigmoid(gate(w, "reset", x, h)), sigmoid(gate(w, "update", x, h))
    recalled = h @ w("candidate_state") + w("candidate_state_bias")[0]
    return (1 - update) * np.tanh(x @ w("candidate") + w("candidate_bias")[0] + reset * recalled) + update * h


def lstm(w, xs):
    h = c = np.zeros(SIZE)
    for x in xs:
        g, i, f, o = np.split(gate(w, "gates", x, h), 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        yield (h := sigmoid(o) * np.tanh(c))


def gru(w, xs):
    h = np.zeros(SIZE)
    for x in xs:
        yield (h := gru_step(w, x, h))


def min_gru(w, xs):
    h = np.zeros(SIZE)
    for x in xs:
        z, a = sigmoid(x @ w("update")), x @ w("candidate")
        yield (h := (1 - z) * h + z * np.where(a >= 0, a + 0.5, sigmoid(a)))


def lru(w, xs):
    h, factor = np.zeros(SIZE), np.exp(-np.exp(w("log_rate")[0]) + 1j * np.exp(w("log_phase")[0]))
    gamma = np.sqrt(1 - abs(factor) ** 2) * np.exp(w("log_gain")[0])
    for x in xs:
        h = factor * h + gamma * (x @ (w("input_real") + 1j * w("input_imaginary")))
        yield (h @ (w("output_real") - 1j * w("output_imaginary"))).real + x @ w("skip")


def slstm(w, xs):
    h = c = n = np.zeros(SIZE)
    for x in xs:
        f, z, o = (gate(w, role, x, h) for role in ("forget", "candidate", "output"))
        i = x @ w("input") + h @ w("input_state")
        c, n = sigmoid(f) * c + np.exp(i) * np.tanh(z), sigmoid(f) * n + np.exp(i)
        yield (h := sigmoid(o) * c / n)


def mamba2(w, xs):
    roles, state = ("queries", "keys", "values"), np.zeros((HEADS, 5, SIZE))
    features = [silu(convolved(w(f"{role}_filters"), xs @ w(role)) + w(f"{role}_bias")) for role in roles]
    for x, c, b, v in zip(xs, *features, strict=True):
        step, v = np.logaddexp(0, x @ w("step") + w("step_bias")).reshape(-1, 1, 1), v.reshape(HEADS, 1, -1)
        state = np.exp(-step * np.exp(w("log_rate")).reshape(-1, 1, 1)) * state + step * b[:, None] * v
        y = (c @ state + w("skip").T * v[:, 0]).ravel()
        yield rms(y * silu(x @ w("gate")), 1e-5) * w("gain")[0] @ w("output")


def gated_delta(w, xs):
    width = SIZE // HEADS
    features = [silu(convolved(w(f"{role}_filters"), xs @ w(role))) for role in ("queries", "keys", "values")]
    state = np.zeros((HEADS, width, width))
    for x, *parts in zip(xs, *features, strict=True):
        q, k, v = (part.reshape(HEADS, 1, width) for part in parts)
        q, k = (each / np.sqrt((each * each).sum(axis=2, keepdims=True) + 1e-6) for each in (q, k))
        state = state * np.exp(-np.exp(w("log_rate")) * np.logaddexp(0, x @ w("step") + w("step_bias"))).T[..., None]
        state = state + sigmoid(x @ w("rate"))[:, None, None] * k.swapaxes(1, 2) * (v - k @ state)
        yield (rms(q @ state / np.sqrt(width), 1e-6) * w("gain")).ravel() * silu(x @ w("gate")) @ w("output")


def causal_conv(w, xs):
    return convolved(w("conv_filters"), xs) + w("conv_bias")


def attention(w, xs, causal):
    q, k, v = (xs @ w("input") + w("input_bias")).reshape(len(xs), 3, HEADS, SIZE // HEADS).transpose(1, 2, 0, 3)
    for t in range(len(xs)):
        seen = slice(t + 1 if causal else None)
        weights = np.exp(q[:, t, None] @ k[:, seen].swapaxes(1, 2) / np.sqrt(SIZE // HEADS))
        yield (weights @ v[:, seen] / weights.sum(axis=2, keepdims=True)).ravel() @ w("output") + w("output_bias")[0]


CELLS = {
    lstm: partial(L.lstm, size=SIZE),
    gru: partial(L.gru, size=SIZE),
    min_gru: partial(L.min_gru, size=SIZE),
    lru: partial(L.lru, size=SIZE),
    slstm: partial(L.slstm, size=SIZE),
    mamba2: partial(L.mamba2, size=SIZE, heads=HEADS, state_size=5),
    gated_delta: partial(L.gated_delta, size=SIZE, heads=HEADS),
    causal_conv: partial(L.causal_conv, window=3),
}
each_cell = pytest.mark.parametrize("equations", CELLS, ids=lambda each: each.__name__)


def sequences(*lengths):
    return [RANDOM.normal(size=(length, 3)) for length in lengths]


def weights_of(machine, name="cell", suffix=""):
    """A layer's parameters by their roles, whichever groups they are in."""
    return lambda role: machine.parameters[f"_{name}.w_{role}{suffix}"].astype(float)


def costed(layer):
    return [L.sum_cost(L.math.tanh(layer)), layer]


def check_gradients(machine, **batch):
    fields = {name: from_nested(samples, machine.graph.inputs[name]) for name, samples in batch.items()}
    Oracle(machine.graph, machine.parameters, fields).check(threads=2, guarded=True)


@each_cell
def test_a_cell_follows_its_equations(equations):
    machine = machine_of(lambda x: costed(CELLS[equations](x, name="cell")), x=dense(3, 1))
    xs = sequences(70, 0, 1, 32, 5)
    assert_same(predict(machine, "cell", x=xs), [list(equations(weights_of(machine), each)) for each in xs])
    check_gradients(machine, x=sequences(35, 0, 2))


@each_cell
def test_a_cell_runs_backwards_within_each_inner_sequence(equations):
    machine = machine_of(lambda x: costed(CELLS[equations](x, reverse=True, levels=1, name="cell")), x=dense(3, 2))
    xs = [sequences(40, 0, 3), [], sequences(2)]
    wanted = [[list(equations(weights_of(machine), each[::-1]))[::-1] for each in sample] for sample in xs]
    assert_same(predict(machine, "cell", x=xs), wanted)
    check_gradients(machine, x=[sequences(34, 0, 2), []])


@each_cell
def test_by_default_a_cell_runs_on_through_inner_sequences(equations):
    machine, xs = machine_of(partial(CELLS[equations], name="cell"), x=dense(3, 2)), sequences(30, 0, 7)
    whole = list(equations(weights_of(machine), np.vstack(xs)))
    assert_same(predict(machine, x=[xs]), [[whole[:30], [], whole[30:]]])


@pytest.mark.parametrize("equations", [lstm, gru])
def test_layers_stack_in_both_directions(equations):
    machine = machine_of(partial(CELLS[equations], num_layers=2, bidirectional=True, name="cell"), x=dense(3, 1))
    (xs,) = (rows,) = sequences(9)
    for name in ("cell_1", "cell"):
        backward = list(equations(weights_of(machine, name, "_reverse"), rows[::-1]))[::-1]
        rows = np.hstack([list(equations(weights_of(machine, name), rows)), backward])
    assert_same(predict(machine, x=[xs]), [list(rows)])


def test_a_state_decays_over_the_gap_that_it_crosses():
    def define(x, gap):
        return costed(L.decay_gru(x, SIZE, gap, bidirectional=True, name="cell"))

    def decaying(w, xs, gaps):
        h = np.zeros(SIZE)
        for x, gap in zip(xs, gaps, strict=True):
            yield (h := gru_step(w, x, np.exp(-np.maximum(gap @ w("decay") + w("decay_bias")[0], 0)) * h))

    machine, (xs,), gaps = machine_of(define, x=dense(3, 1), gap=dense(1, 1)), sequences(6), RANDOM.random((6, 1)) * 3
    backward = list(decaying(weights_of(machine, suffix="_reverse"), xs[::-1], np.roll(gaps[::-1], 1, axis=0)))
    wanted = np.hstack([list(decaying(weights_of(machine), xs, gaps)), backward[::-1]])
    assert_same(predict(machine, "cell", x=[xs, []], gap=[gaps, []]), [list(wanted), []])
    check_gradients(machine, x=[xs], gap=[gaps])


def test_a_negative_gap_is_refused_with_its_place():
    def define(x):
        return L.recurrent_group(lambda inner: L.decay_gru(inner, 4, L.slice_layer(inner, 1, 2), name="cell"), x)

    machine = machine_of(define, x=dense(2, 2))
    assert len(predict(machine, x=[[[[-1, 0], [-1, 2]]]])) == 1
    with pytest.raises(DataError, match=r"sample 2: field 'x'\[1\]\[0\] is a negative gap, which 'cell@"):
        predict(machine, x=[[], [[[0, 1]], [[0, -0.01]]]])


def test_gaps_must_be_nested_as_the_rows_are():
    machine = machine_of(lambda x, gap: costed(L.decay_gru(x, SIZE, gap, name="cell")), x=dense(3, 2), gap=dense(1, 2))
    with pytest.raises(DataError, match=r"has length \d .*'cell' needs them equal"):
        predict(machine, x=[sequences(1, 2)], gap=[[[[1], [1]], [[1]]]])
    xs = sequences(*RANDOM.integers(0, 20, 150))
    batch = {"x": [xs], "gap": [[abs(each[:, :1]) for each in xs]]}
    cut = RecurrentGradientMachine(machine.graph, machine.parameters, threads=1, memory_budget=40_000)
    assert_same(*(each.backward(batch, ["cell"]).values["cell"].tolist() for each in (machine, cut)))
    stream, whole = machine.stream(), predict(machine, "cell", **batch)[0]
    stream.feed({field: [sample[:100]] for field, (sample,) in batch.items()}, ["cell"])
    rest = stream.feed({field: [sample[100:]] for field, (sample,) in batch.items()}, ["cell"])
    assert_same(rest.values["cell"].tolist()[0], whole[100:])


@pytest.mark.parametrize("causal", [False, True])
def test_attention_follows_its_equations_across_blocks(causal):
    machine = machine_of(lambda x: costed(L.self_attention(x, SIZE, HEADS, causal, name="cell")), x=dense(3, 2))
    xs = [sequences(200, 0, 1), [], sequences(64, 97)]
    wanted = [[list(attention(weights_of(machine), each, causal)) for each in sample] for sample in xs]
    assert_same(predict(machine, "cell", x=xs), wanted)
    check_gradients(machine, x=xs)


def attention_gradient(rows, d_out):
    """The gradient of rows that are a query, a key and a value, side by side."""
    builder = Builder({"x": dense(rows.shape[1], 1), "d_out": dense(d_out.shape[1], 1)})
    attended = builder.add(ops.SelfAttention(1, False), builder.name("x", builder.input("x")))
    builder.name("cost", builder.add(ops.Multiply(), attended, builder.input("d_out")))
    result = RecurrentGradientMachine(builder.finish(["cost"])).backward(
        {"x": [rows], "d_out": [d_out]}, gradients=["x"]
    )
    return np.hsplit(result.gradients["x"].array, 3)


def test_equal_keys_share_a_gradient_however_large_their_score():
    d_out = RANDOM.normal(size=(5, 4))
    _, _, d_values = attention_gradient(np.full((5, 12), 1e4), d_out)
    np.testing.assert_allclose(d_values, np.tile(d_out.mean(axis=0), (5, 1)), atol=1e-6)


def test_a_saturated_softmax_passes_no_gradient_to_its_scores():
    keys, values, d_out = 1e3 * np.eye(20), *RANDOM.normal(0, 1e3, (2, 20, 20))
    d_queries, d_keys, d_values = attention_gradient(np.hstack([keys, keys, values]), d_out)
    assert not d_queries.any() and not d_keys.any()
    np.testing.assert_allclose(d_values, d_out, rtol=1e-6)


@pytest.mark.parametrize("delta", [False, True])
def test_a_matrix_scan_takes_one_node_for_several_inputs(delta):
    builder = Builder({"x": dense(4, 1)})
    x, rate = (builder.add(ops.Linear(), builder.input("x"), builder.weights(Parameter(f"w{n}", 4, n))) for n in (4, 1))
    state = builder.add(ops.Broadcast(), builder.weights(Parameter("state", 1, 16)))
    read = builder.name("read", builder.add(ops.MatrixScan(False, 4, delta), state, x, x, x, rate, rate))
    builder.name("after", builder.add(ops.StateAfter(16), read))
    graph = builder.finish(["read", "after"], ["read", "after"])
    machine = RecurrentGradientMachine(graph, Parameters(graph.parameters))
    check_gradients(machine, x=[RANDOM.normal(0, 0.5, (length, 4)) for length in (5, 0, 9)])
    with pytest.raises(DataError, match="takes at most 32 rows at once"):
        predict(machine, x=[np.zeros((33, 4))])
    for key_size in (0, -4, 2**62):
        with pytest.raises(ConfigError, match="the state must have size"):
            builder.add(ops.MatrixScan(False, key_size, delta), state, x, x, x, rate, rate)


@pytest.mark.parametrize("layer", [CELLS[mamba2], CELLS[gated_delta], partial(L.self_attention, size=SIZE)])
def test_what_is_left_in_the_workspace_changes_nothing(layer):
    machine, batch = machine_of(lambda x: costed(layer(x, name="cell")), x=dense(3, 1)), {"x": sequences(101, 0, 3)}

    def results():
        values = machine.backward(batch, ["cell"]).values["cell"].tolist()
        return values, [machine.gradients.dense(name).tolist() for name in machine.parameters]

    wanted = results()
    machine.executor.shards[0]._workspace[:] = np.nan
    assert results() == wanted


@pytest.mark.parametrize("layer", [CELLS[slstm], CELLS[gated_delta], partial(L.self_attention, size=SIZE)])
def test_a_cell_runs_within_a_search(layer):
    def step(source, word):
        mixed = L.pooling_layer(layer(L.addto_layer([source, L.expand_layer(word, source)])))
        return L.fc_layer(mixed, 7, L.SoftmaxActivation())

    def define(x):
        inputs = [L.StaticInput(x, is_seq=True), L.GeneratedInput(7, "table", 3)]
        return L.beam_search(step, inputs, bos_id=0, eos_id=1, max_length=4, beam_size=2, name="found")

    machine, xs = machine_of(define, x=dense(3, 1)), sequences(35, 2)
    wanted = reference.evaluate(machine.graph, machine.parameters, {"x": from_nested(xs, dense(3, 1))}, ["found"])
    assert predict(machine, "found", x=xs) == wanted["found"]


@pytest.mark.parametrize(
    "layer",
    [
        partial(L.mamba2, size=128, heads=1, state_size=256),
        partial(L.gated_delta, size=256, heads=1),
        partial(L.gated_delta, size=100, heads=2),
        partial(L.self_attention, size=256, heads=1, causal=True),
    ],
)
def test_heads_of_up_to_the_largest_size(layer):
    machine = RecurrentGradientMachine(graph_of(lambda x: costed(layer(x)), x=dense(3, 1)))
    check_gradients(machine, x=sequences(35, 17))


@each_cell
@pytest.mark.parametrize("reverse", [False, True])
def test_windows_give_the_results_of_the_whole(equations, reverse):
    whole = machine_of(lambda x: costed(CELLS[equations](x, reverse=reverse, name="cell")), x=dense(3, 2))
    cut = RecurrentGradientMachine(whole.graph, whole.parameters, threads=1, memory_budget=40_000)
    batch = {"x": [sequences(*RANDOM.integers(0, 20, 150))]}
    results = [machine.backward(batch, ["cell"]) for machine in (whole, cut)]
    assert cut.executor.shards[0].peak < whole.executor.shards[0].peak / 2
    assert_same(*(result.values["cell"].tolist() for result in results))
    for name in whole.parameters:
        wanted = whole.gradients.dense(name)
        np.testing.assert_allclose(cut.gradients.dense(name), wanted, atol=1e-4 * abs(wanted).max())


@each_cell
def test_a_stream_equals_the_whole(equations):
    machine, (xs,) = machine_of(partial(CELLS[equations], name="cell"), x=dense(3, 1)), sequences(45)
    stream = machine.stream()
    parts = [stream.feed({"x": [part]}).values["cell"].tolist()[0] for part in np.split(xs, [1, 1, 3, 40])]
    assert_same([row for part in parts for row in part], predict(machine, x=[xs])[0])


@each_cell
def test_a_hundred_thousand_steps_stay_finite(equations):
    machine = RecurrentGradientMachine(graph_of(lambda x: costed(CELLS[equations](x, name="cell")), x=dense(3, 1)))
    rows = np.float32(30 * RANDOM.normal(1, 1, (100_000, 3)))
    result = machine.backward({"x": Ragged(rows, [np.array([0, len(rows)])])}, ["cell"])
    assert np.isfinite(result.values["cell"].array).all()
    assert all(np.isfinite(machine.gradients.dense(name)).all() for name in machine.parameters)


@pytest.mark.parametrize("layer", [partial(L.mamba2, expand=1), L.gated_delta, L.self_attention])
def test_a_head_of_64_takes_at_most_8_kb_a_token(layer):
    machine = RecurrentGradientMachine(graph_of(lambda x: L.sum_cost(layer(x, 64)), x=dense(64, 1)), threads=1)
    (part,) = machine.memory_plan({"x": [np.zeros((4000, 64))]})
    assert part.bytes <= 4000 * 8000


def test_attention_over_a_whole_sample_is_neither_streamed_nor_cut():
    graph = graph_of(lambda x: costed(L.self_attention(x, 4, causal=True, name="cell")), x=dense(3, 1))
    with pytest.raises(ConfigError, match="layer 'cell' needs a whole sequence"):
        RecurrentGradientMachine(graph).stream().feed({"x": sequences(3)}, ["cell"])
    with pytest.raises(DataError, match="layer 'cell' needs the whole sequence"):
        RecurrentGradientMachine(graph, memory_budget=20_000).backward({"x": sequences(1000)})


def test_attention_within_inner_sequences_streams():
    machine, xs = machine_of(partial(L.self_attention, size=4, name="cell"), x=dense(3, 2)), sequences(3, 5)
    stream = machine.stream()
    assert_same(
        [stream.feed({"x": [[each]]}).values["cell"].tolist()[0][0] for each in xs], predict(machine, x=[xs])[0]
    )


def test_chunks_refuse_truncation():
    graph = graph_of(lambda x: costed(L.mamba2(x, 4, name="cell")), x=dense(3, 1))
    with pytest.raises(ConfigError, match="layer 'cell' takes its steps a chunk at a time"):
        RecurrentGradientMachine(graph, truncate=10).backward({"x": sequences(3)})


def test_the_parts_of_a_row():
    def define(x):
        activated = [L.addto_layer(x, act) for act in (L.SiluActivation(), L.SoftplusActivation())]
        return L.concat_layer([L.rms_norm(x, name="norm"), L.slice_layer(x, 1), L.slice_layer(x, 0, 1), *activated])

    machine, x = machine_of(define, x=dense(3)), np.array([-3, 0.5, 70])
    wanted = np.r_[rms(x, 1e-5) * machine.parameters["_norm.w0"][0], x[1:], x[0], silu(x), np.logaddexp(0, x)]
    assert_same(predict(machine, x=[x]), [wanted])


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda x, one: L.mamba2(x, 5, heads=3), r"mamba2: expand \* size is 10, which does not divide among 3 heads"),
        (lambda x, one: L.gated_delta(x, 5, heads=2), "gated_delta: size is 5, which does not divide among 2 heads"),
        (lambda x, one: L.self_attention(x, 5, 2), "self_attention: size is 5, which does not divide among 2 heads"),
        (lambda x, one: L.self_attention(x, 512, 1), "limited to 256, but size / heads is 512. Use more heads"),
        (lambda x, one: L.self_attention(x, 4, 0), "heads must be a whole number"),
        (lambda x, one: L.mamba2(x, 4, state_size=257), "state_size is limited to 256"),
        (lambda x, one: L.causal_conv(x, 1), "window must be a whole number of at least 2"),
        (lambda x, one: L.lstm(x, 4, num_layers=0), "num_layers"),
        (lambda x, one: L.gru(x, 4, reverse=True, bidirectional=True), "either reverse or bidirectional"),
        (lambda x, one: L.lru(x, 4, levels=2), "nested 2 deep"),
        (lambda x, one: L.min_gru(one, 4), "must be a sequence"),
        (lambda x, one: L.decay_gru(x, 4, one), "the gaps must have depth 1, like its input"),
        (lambda x, one: L.slice_layer(x, 1, 4), "'x' has size 3, so it has no columns 1 up to 4"),
        (lambda x, one: L.slice_layer(x, -1), "start must be a whole number of at least 0"),
    ],
)
def test_misuse_is_refused(define, message):
    with pytest.raises(ConfigError, match=message):
        graph_of(define, x=dense(3, 1), one=dense(1))


@each_cell
def test_ids_are_refused_by_their_name(equations):
    with pytest.raises(ConfigError, match="'words' holds ids"):
        graph_of(CELLS[equations], words=ids(5, 1))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda x, words, one: L.lstm(words, 4, name="h"), "lstm 'h': 'words' holds ids"),
        (lambda x, words, one: L.decay_gru(x, 4, one, name="h"), "decay_gru 'h': the gaps must have depth 1"),
    ],
)
def test_an_input_of_the_wrong_type_is_refused_at_the_layers_line(define, message):
    with pytest.raises(ConfigError) as caught:
        graph_of(define, x=dense(3, 1), words=ids(5, 1), one=dense(1))
    assert str(caught.value).startswith(f"{__file__}:{define.__code__.co_firstlineno}: {message}")


def test_too_large_a_size_is_refused_before_it_takes_memory():
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match="size is limited"):
            graph_of(partial(L.slstm, size=2**25), x=dense(3, 1))
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


CONFIG = """
data = {{ format = "csv", train = "visits.csv", group_by = "patient", order_by = "day" }}
inputs = {{ code = {{}}, day = {{ kind = "time" }}, wait = {{ kind = "numbers" }} }}
layers.codes = {{ type = "embedding", input = "code", size = 32 }}
layers.cell = {{ input = "codes", size = 32, {keys} }}
layers.hidden = {{ type = "fc", input = ["cell", "codes"], size = 32, act = "silu" }}
targets.before = {{ input = "hidden" }}
training = {{ batch_size = 8, num_passes = 25, learning_method = "adam", learning_rate = 0.01 }}
"""


def visits_model(folder, keys, wait="{gap}"):
    """Each step's label is the code of the step before."""
    rows = ["patient,day,wait,code,before"]
    for patient in range(40):
        codes, gaps = ["x", *RANDOM.choice(list("abc"), 8)], RANDOM.integers(0, 5, 8)
        for step, (day, gap) in enumerate(zip(gaps.cumsum(), gaps, strict=True)):
            rows.append(f"{patient},{day},{wait.format(gap=gap)},{codes[step + 1]},{codes[step]}")
    (folder / "visits.csv").write_text("\n".join(rows))
    (folder / "model.toml").write_text(CONFIG.format(keys=keys))
    return rgm.from_config("model.toml")


@pytest.mark.parametrize(
    "keys",
    [
        *(f'type = "{kind}"' for kind in ("lstm", "gru", "min_gru", "lru", "slstm", "mamba2", "gated_delta")),
        *(f'type = "decay_gru", gaps = "{field}"' for field in ("day", "wait")),
    ],
)
def test_a_cell_in_toml_learns_is_stored_and_quantises(folder, keys):
    model = visits_model(folder, keys)
    model.fit()
    model.save("saved")
    assert rgm.load("saved").evaluate("visits.csv")["accuracy"] > 0.97
    small = model.quantized()
    assert any(name.startswith("_cell") and each.quantization for name, each in small.job.graph.parameters.items())
    assert small.evaluate("visits.csv")["accuracy"] > 0.97


@pytest.mark.parametrize("levels", [None, 1])
@pytest.mark.parametrize("looks_ahead", [False, True])
@pytest.mark.parametrize("layer", [L.lstm, L.mamba2, L.causal_conv, L.self_attention])
def test_a_layer_that_sees_the_next_step_is_named(folder, layer, looks_ahead, levels):
    way = {"causal": not looks_ahead} if layer is L.self_attention else {"reverse": looks_ahead}
    (folder / "train.jsonl").write_text('{"y": [["a", "b"], ["c", "a", "b"]]}')

    def define():
        fields = [L.Field("x", column="y"), L.Field("y", target=True, next_step=True)]
        data = L.read_data("jsonl", fields, train="train.jsonl")
        state = layer(L.embedding_layer(data.layer("x"), 4), 4, levels=levels, name="cell", **way)
        return L.classification_cost(L.fc_layer(state, 3, L.SoftmaxActivation()), data.layer("y"), data.weight("y"))

    (target,) = targets_of(rgm.build(define, threads=1).job)
    assert target.leak == ("cell" if looks_ahead else None)


def test_a_negative_gap_in_a_scaled_column_is_refused(folder):
    with pytest.raises(DataError, match=r"visits.csv.*field 'wait'\[\d\] is a negative gap"):
        visits_model(folder, 'type = "decay_gru", gaps = "wait"', wait="-0.0{gap}").fit()
    with pytest.raises(ConfigError, match="'code': gaps are a sequence of times"):
        visits_model(folder, 'type = "decay_gru", gaps = "code"')
