"""`rgm.torch` against all-PyTorch twins."""

import copy

import numpy as np
import pytest
from networks import dense, ids

import rgm
from rgm import layers as L

torch = pytest.importorskip("torch", reason="needs `pip install torch`")
nn = torch.nn
DOCUMENTS = [[[3, 1, 4], [1, 5]], [[9]], [[2, 6, 5, 3], [5], [8, 9]]]


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)


def hier(threads=2):
    def define():
        words = L.lstm(L.embedding_layer(L.data_layer("words", 10), 5, name="table"), 6, levels=1, name="inner")
        return L.last_seq(L.lstm(L.last_seq(words, levels=1), 4, name="outer"), name="document")

    return rgm.build(define, {"words": ids(10, 2)}, threads=threads)


def summed(**options):
    """Its output is the running sum of a linear layer."""

    def define():
        mapped = L.fc_layer(L.data_layer("x", 3), 2, L.LinearActivation(), "map", **options)
        return L.recurrent_group(lambda row: L.addto_layer([row, L.memory("sums", 2)], name="sums"), mapped)

    model = rgm.build(define, {"x": dense(3, 1)}, threads=2)
    twin = nn.Linear(3, 2)
    rgm.torch.load_weights(model, "map", twin)
    return rgm.torch.Module(model), twin


@pytest.mark.parametrize("threads", [1, 2])
def test_an_encoder_has_the_gradients_of_its_twin(threads):
    torch.manual_seed(0)
    model, head = hier(threads), nn.Linear(4, 2)
    twins = {"table": nn.Embedding(10, 5), "inner": nn.LSTM(5, 6), "outer": nn.LSTM(6, 4)}
    for layer, twin in twins.items():
        rgm.torch.load_weights(model, layer, twin)

    def read(document):
        sentences = [twins["inner"](twins["table"](torch.tensor(each)))[0][-1] for each in document]
        return twins["outer"](torch.stack(sentences))[0][-1]

    encoder = rgm.torch.Module(model, "document")
    ours, theirs = head(encoder(words=DOCUMENTS)), head(torch.stack(list(map(read, DOCUMENTS))))
    close(ours, theirs)
    for scores in (ours, theirs):
        nn.functional.cross_entropy(scores, torch.tensor([0, 1, 1])).backward()
    gradients = hier()
    for layer, twin in twins.items():
        for name, parameter in twin.named_parameters():
            parameter.data = torch.zeros_like(parameter) if name == "bias_hh_l0" else parameter.grad
        rgm.torch.load_weights(gradients, layer, twin)
    for name, wanted in gradients.parameters.items():
        close(encoder.weights[name.replace(".", "/")].grad, torch.tensor(wanted))


@pytest.mark.parametrize(("ours", "theirs"), [(L.lstm, nn.LSTM), (L.gru, nn.GRU)])
def test_stacks_load_and_store_in_both_directions(ours, theirs):
    def define():
        return ours(L.data_layer("x", 3), 4, num_layers=3, bidirectional=True, name="rnn")

    model, x = rgm.build(define, {"x": dense(3, 1)}), torch.randn(2, 5, 3)
    source, target = (theirs(3, 4, 3, bidirectional=True, batch_first=True) for _ in range(2))
    rgm.torch.load_weights(model, "rnn", source)
    rgm.torch.store_weights(model, "rnn", target)
    close(rgm.torch.Module(model)(x=x).rows, source(x)[0].flatten(0, 1))
    close(target(x)[0], source(x)[0])


def test_dense_inputs_receive_gradients_in_any_form():
    (module, twin), rows = summed(), torch.randn(6, 3, requires_grad=True)
    (wanted,) = torch.autograd.grad(twin(rows.view(2, 3, 3)).cumsum(1).square().sum(), rows)
    for x in (rows.view(2, 3, 3), list(rows.split(3)), rgm.torch.Nested(rows, [[0, 3, 6]])):
        out = module(x=x)
        assert out.offsets[0].tolist() == [0, 3, 6]
        close(torch.autograd.grad(out.rows.square().sum(), rows)[0], wanted)


def test_forward_runs_once_for_each_backward():
    module, _ = summed()
    shard, loads = module.model.machine.executor.shards[0], []
    module(x=torch.randn(2, 3, 3))  # which grows the arena
    shard.load = lambda *given, load=shard.load: loads.append(load(*given))
    module(x=torch.randn(2, 3, 3)).rows.sum().backward()
    assert len(loads) == 1


def test_two_calls_and_two_backward_passes_are_right_with_dropout():
    (module, _), xs = summed(layer_attr=L.ExtraAttr(drop_rate=0.5)), torch.randn(2, 4, 3, 3)
    weights, wanted = module.weights["_map/w0"], 0
    torch.manual_seed(1)
    for x in xs:
        wanted += torch.autograd.grad(module(x=x).rows.square().sum(), weights)[0]
    torch.manual_seed(1)
    cost = sum(module(x=x).rows.square().sum() for x in xs)
    for _ in range(2):
        close(torch.autograd.grad(cost, weights, retain_graph=True)[0], wanted)
    assert not torch.equal(module(x=xs[0]).rows, module(x=xs[0]).rows)
    assert torch.equal(module.eval()(x=xs[0]).rows, module(x=xs[0]).rows)


@pytest.mark.parametrize("through_data", [False, True])
def test_backward_after_a_change_is_refused(through_data):
    module, _ = summed()
    cost, weights = module(x=torch.randn(2, 3, 3)).rows.sum(), module.weights["_map/w0"]
    with torch.no_grad():
        (weights.data if through_data else weights).add_(1)
    with pytest.raises((RuntimeError, rgm.ConfigError), match=r"inplace operation|parameters have changed"):
        cost.backward()


def test_training_the_module_trains_the_model_and_not_a_copy():
    module, x = rgm.torch.Module(hier(), "document"), DOCUMENTS
    other, start = copy.deepcopy(module), module(words=x).detach()
    for each in (other, module):
        adam = torch.optim.Adam(each.parameters(), 0.05)
        close(module(words=x), start)
        for _ in range(60):
            adam.zero_grad()
            (each(words=x) - 0.5).square().sum().backward()
            adam.step()
        with torch.no_grad():
            assert (each(words=x) - 0.5).abs().max() < 0.1
    assert np.abs(module.model.machine.forward({"words": x}).values["document"].rows - 0.5).max() < 0.1


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda module: module(x=torch.ones(2, 3, 3).double()), "field 'x' is torch.float64"),
        (lambda module: module(x=torch.ones(2, 3, 3, device="meta")), "field 'x' is on meta"),
        (lambda module: module.double()(x=torch.ones(2, 3, 3)), "parameter '_map.w0' is torch.float64"),
        (lambda module: module(y=torch.ones(2, 3, 3)), "no field 'y'"),
        (lambda module: module(x=torch.ones(2, 3, 4)), "field 'x' holds vectors of 4"),
        (lambda module: rgm.torch.Module(module.model, "mop"), "no layer 'mop'"),
        (lambda module: rgm.torch.load_weights(module.model, "map", nn.Linear(2, 3)), "not of the kind and the sizes"),
        (lambda module: rgm.torch.load_weights(module.model, "map", nn.Linear(3, 2, False)), "'_map.wbias', which"),
        (lambda module: rgm.torch.load_weights(module.model, "map", nn.GRU(3, 2)), "not of the kind and the sizes"),
        (lambda module: rgm.torch.load_weights(module.model, "map", nn.ReLU()), "not of a ReLU"),
        (lambda module: rgm.torch.load_weights(hier(), "inner", nn.LSTM(5, 6, bidirectional=True)), "not of the kind"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(rgm.RgmError, match=message):
        misuse(summed()[0])
