import numpy as np
import pytest

from rgm import layers as L
from rgm.debug.printing import PrintedLayer, render_batch, sample_lines
from rgm.layers.base.network import Network
from rgm.machine import RecurrentGradientMachine
from rgm.ragged import InputType, from_nested

DEEP = [[[[1], [2, 3]]], [], [[[4, 5, 6]], [[7], [], [8, 9]]]]


def printing_at_each_level(reverse):
    def group(depth):
        def step(item):
            L.print_layer(item)
            return (
                L.recurrent_group(group(depth + 1), item, depth + 1 in reverse, "abc"[depth + 1]) if depth < 2 else item
            )

        return step

    with Network() as network:
        L.outputs(L.recurrent_group(group(0), L.data_layer("x", 10), 0 in reverse, "a"))
    return network.build_job({"x": InputType("ids", 10, 3)})


def flat(item):
    return [leaf for each in item for leaf in flat(each)] if isinstance(item, list) else [item]


def frames(items, depth, reverse):
    """What a trainer that really ran frame by frame would meet."""
    ordered = sorted(items, key=lambda item: -len(item))
    for step in range(len(ordered[0])):
        frame = [item[-1 - step if depth in reverse else step] for item in ordered if len(item) > step]
        yield depth, flat(frame)
        if depth < 2:
            yield from frames(frame, depth + 1, reverse)


@pytest.mark.parametrize("reverse", [(), (0,), (1,), (0, 1, 2)])
def test_frames_interleave_at_any_depth(reverse):
    job = printing_at_each_level(reverse)
    graph = job.graph
    values = RecurrentGradientMachine(graph, threads=2).forward({"x": DEEP}, graph.prints).values
    lines = render_batch(job, values, {}, "frames").splitlines()
    printed = [
        (title.count("@") - 1, [int(id) for id in ids[1:-1].split()])
        for title, ids in zip(lines[::2], lines[1::2], strict=True)
        if title.endswith("ids vector:")
    ]
    assert printed == list(frames(DEEP, 0, reverse))


def test_people_see_words_with_their_nesting_and_no_control_characters():
    value = from_nested([[[0, 1], [], [2, 3]], []], InputType("ids", 4, 2))
    assert list(sample_lines(PrintedLayer("words", value), ["the", "New York", "\x1b[2J", "çay"])) == [
        "words: 2 samples > 3 sequences > 4 ids",
        "  sample 1:",
        "    [[the 'New York']",
        "     []",
        "     ['\\x1b[2J' çay]]",
        "  sample 2: []",
    ]


def test_long_values_keep_their_ends_and_say_what_is_left_out():
    value = from_nested(np.arange(20 * 30 * 40).reshape(20, 30, 40), InputType("dense", 40, 1))
    lines = list(sample_lines(PrintedLayer("h", value)))
    assert lines[0] == "h: 20 samples > 600 rows of 40"
    assert lines[2] == "    [[ 0.0000  1.0000  2.0000  3.0000  4.0000 ... 33 more ...  38.0000  39.0000]"
    assert lines[-1].endswith("23999.0000]]") and "  ... 13 more ..." in lines and len(lines) == 51


def test_gradients_are_shown_or_called_absent():
    with Network() as network:
        x = L.data_layer("x", 2)
        L.fc_layer(x, 2, name="unused")
        L.outputs(L.sum_cost(3 * L.fc_layer(x, 2, name="y")))
    job = network.build_job({"x": InputType("dense", 2)})
    result = RecurrentGradientMachine(job.graph).backward({"x": [[1, 2]]}, gradients=["y", "unused"])
    assert render_batch(job, {}, result.gradients).splitlines() == [
        "gradient of y: 1 sample > 1 row of 2",
        "  sample 1: [ 3.0000  3.0000]",
        "gradient of unused: absent (none flows back to this layer from a cost)",
    ]
