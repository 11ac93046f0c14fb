"""The original trainer's ready-made networks, each a composition of other layers.

Each names its parts after itself, so it does not shift the numbers in other layers' default names.
"""

from rgm.layers.base.activations import BaseActivation, SequenceSoftmaxActivation, TanhActivation
from rgm.layers.base.arguments import size_of, whole
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import current
from rgm.layers.elementwise import scaling_layer
from rgm.layers.groups import memory, token_group
from rgm.layers.linear import fc_layer
from rgm.layers.mixed import concat_layer, mixed_layer
from rgm.layers.poolings import BasePoolingType, SumPooling
from rgm.layers.projections import context_projection, full_matrix_projection, identity_projection
from rgm.layers.recurrent import cell_size, get_output_layer, gru_step_layer, grumemory, lstm_step_layer, lstmemory
from rgm.layers.sequences import expand_layer, first_seq, last_seq, pooling_layer

__all__ = [
    "bidirectional_gru",
    "bidirectional_lstm",
    "gru_group",
    "gru_unit",
    "lstmemory_group",
    "lstmemory_unit",
    "sequence_conv_pool",
    "simple_attention",
    "simple_gru",
    "simple_gru2",
    "simple_lstm",
    "text_conv_pool",
]

Act = BaseActivation | None
Extra = ExtraAttr | None
Weight = ParamAttr | None


def simple_lstm(
    input: Layer,
    size: int,
    name: str | None = None,
    reverse: bool = False,
    mat_param_attr: Weight = None,
    bias_param_attr: BiasAttr = None,
    inner_param_attr: Weight = None,
    act: Act = None,
    gate_act: Act = None,
    state_act: Act = None,
    mixed_layer_attr: Extra = None,
    lstm_cell_attr: Extra = None,
) -> Layer:
    """An LSTM with its input projection: `x W` of width `4 * size`, and then `lstmemory`.

    It starts from zeros. On nested input it runs over all tokens of a sample, and the output is nested alike.

    Args:
        input: A sequence of dense or sparse rows, of any size.
        size: The width of the output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        reverse: Whether to run from the last token to the first. The outputs keep the order of the input.
        mat_param_attr: How the projection's weights start and learn, as a `ParamAttr`.
        bias_param_attr: Whether there are a bias and peepholes, or a `ParamAttr` for the one parameter of `7 * size`
            that holds both. By default there are.
        inner_param_attr: How the recurrent weights start and learn, as a `ParamAttr`.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        state_act: The activation of the cell state, on its way to the output. By default tanh.
        mixed_layer_attr: Dropout and error clipping of the projection, as an `ExtraAttr`.
        lstm_cell_attr: Dropout and error clipping of the LSTM, as an `ExtraAttr`.
    """
    name, size = current().name(name, "lstm"), whole("simple_lstm: size", size)
    gates = _projected(f"lstm_transform_{name}", input, 4 * size, mat_param_attr, False, mixed_layer_attr)
    return lstmemory(
        gates, name, reverse, act, gate_act, size, state_act, bias_param_attr, inner_param_attr, lstm_cell_attr
    )


def lstmemory_unit(
    input: Layer,
    name: str | None = None,
    size: int | None = None,
    param_attr: Weight = None,
    act: Act = None,
    gate_act: Act = None,
    state_act: Act = None,
    mixed_bias_attr: BiasAttr = None,
    lstm_bias_attr: BiasAttr = None,
    mixed_layer_attr: Extra = None,
    lstm_layer_attr: Extra = None,
    get_output_layer_attr: Extra = None,
) -> Layer:
    """One step of an LSTM with its recurrent weights and both memories, for a step function.

    It is `lstm_step_layer` on the gates `x + h' W`, where `h'` is the previous output. The cell state is the layer
    `NAME_state`.

    Args:
        input: This step's input `x`, already projected to `4 * size`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        size: The width of the output. By default `input.size / 4`, and any other is refused.
        param_attr: How the recurrent weights start and learn, as a `ParamAttr`.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        state_act: The activation of the cell state, on its way to the output. By default a sigmoid, not tanh as in
            `lstmemory`.
        mixed_bias_attr: Whether the gates have a bias, or a `ParamAttr` for it. By default they have none.
        lstm_bias_attr: Whether there are peepholes, or a `ParamAttr` for their `3 * size` weights. By default there
            are.
        mixed_layer_attr: Dropout and error clipping of the summed gates, as an `ExtraAttr`.
        lstm_layer_attr: Dropout and error clipping of the output, as an `ExtraAttr`.
        get_output_layer_attr: Dropout and error clipping of the cell state, as an `ExtraAttr`.
    """
    name, size = current().name(name, "lstm_unit"), cell_size("lstmemory_unit", input, 4, size)
    previous, state = memory(name, size), memory(f"{name}_state", size)
    parts = [identity_projection(input), full_matrix_projection(previous, param_attr=param_attr)]
    gates = mixed_layer(4 * size, parts, f"{name}_input_recurrent", None, mixed_bias_attr, mixed_layer_attr)
    output = lstm_step_layer(gates, state, size, act, name, gate_act, state_act, lstm_bias_attr, lstm_layer_attr)
    get_output_layer(output, "state", f"{name}_state", get_output_layer_attr)
    return output


def lstmemory_group(
    input: Layer,
    size: int | None = None,
    name: str | None = None,
    reverse: bool = False,
    param_attr: Weight = None,
    act: Act = None,
    gate_act: Act = None,
    state_act: Act = None,
    mixed_bias_attr: BiasAttr = None,
    lstm_bias_attr: BiasAttr = None,
    mixed_layer_attr: Extra = None,
    lstm_layer_attr: Extra = None,
    get_output_layer_attr: Extra = None,
) -> Layer:
    """An LSTM over a sequence that is already projected, as a group whose step is `lstmemory_unit`.

    It starts from zeros. On nested input it runs over all tokens of a sample, and the output is nested alike.

    Args:
        input: A sequence of width `4 * size`.
        size: The width of the output. By default `input.size / 4`, and any other is refused.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        reverse: Whether to run from the last token to the first. The outputs keep the order of the input.
        param_attr: How the recurrent weights start and learn, as a `ParamAttr`.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        state_act: The activation of the cell state, on its way to the output. By default a sigmoid, not tanh as in
            `lstmemory`.
        mixed_bias_attr: Whether the gates have a bias, or a `ParamAttr` for it. By default they have none.
        lstm_bias_attr: Whether there are peepholes, or a `ParamAttr` for their `3 * size` weights. By default there
            are.
        mixed_layer_attr: Dropout and error clipping of the summed gates, as an `ExtraAttr`.
        lstm_layer_attr: Dropout and error clipping of the output, as an `ExtraAttr`.
        get_output_layer_attr: Dropout and error clipping of the cell state, as an `ExtraAttr`.
    """
    name = current().name(name, "lstm_group")

    def step(x: Layer) -> Layer:
        return lstmemory_unit(
            x,
            name,
            size,
            param_attr,
            act,
            gate_act,
            state_act,
            mixed_bias_attr,
            lstm_bias_attr,
            mixed_layer_attr,
            lstm_layer_attr,
            get_output_layer_attr,
        )

    return token_group(step, input, reverse, f"{name}_recurrent_group")


def gru_unit(
    input: Layer,
    size: int | None = None,
    name: str | None = None,
    gru_bias_attr: BiasAttr = None,
    act: Act = None,
    gate_act: Act = None,
    gru_layer_attr: Extra = None,
) -> Layer:
    """One step of a GRU, for a step function: `gru_step_layer` with a memory of its own output.

    Args:
        input: This step's input, already projected to `3 * size`.
        size: The width of the output. By default `input.size / 3`, and any other is refused.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        gru_bias_attr: Whether the GRU has a bias, or a `ParamAttr` for it. By default it has one.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        gru_layer_attr: Dropout and error clipping of the output, as an `ExtraAttr`.
    """
    name, size = current().name(name, "gru_unit"), cell_size("gru_unit", input, 3, size)
    return gru_step_layer(input, memory(name, size), size, act, name, gate_act, gru_bias_attr, gru_layer_attr)


def gru_group(
    input: Layer,
    size: int | None = None,
    name: str | None = None,
    reverse: bool = False,
    gru_bias_attr: BiasAttr = None,
    act: Act = None,
    gate_act: Act = None,
    gru_layer_attr: Extra = None,
) -> Layer:
    """A GRU over a sequence that is already projected, as a group whose step is `gru_unit`.

    It starts from zeros. On nested input it runs over all tokens of a sample, and the output is nested alike.

    Args:
        input: A sequence of width `3 * size`.
        size: The width of the output. By default `input.size / 3`, and any other is refused.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        reverse: Whether to run from the last token to the first. The outputs keep the order of the input.
        gru_bias_attr: Whether the GRU has a bias, or a `ParamAttr` for it. By default it has one.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        gru_layer_attr: Dropout and error clipping of the output, as an `ExtraAttr`.
    """
    name = current().name(name, "gru_group")

    def step(x: Layer) -> Layer:
        return gru_unit(x, size, name, gru_bias_attr, act, gate_act, gru_layer_attr)

    return token_group(step, input, reverse, f"{name}_recurrent_group")


def simple_gru(
    input: Layer,
    size: int,
    name: str | None = None,
    reverse: bool = False,
    mixed_param_attr: Weight = None,
    mixed_bias_param_attr: BiasAttr = None,
    mixed_layer_attr: Extra = None,
    gru_bias_attr: BiasAttr = None,
    act: Act = None,
    gate_act: Act = None,
    gru_layer_attr: Extra = None,
) -> Layer:
    """A GRU with its input projection: `x W` of width `3 * size`, and then `gru_group`.

    It starts from zeros. On nested input it runs over all tokens of a sample, and the output is nested alike.

    Args:
        input: A sequence of dense or sparse rows, of any size.
        size: The width of the output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        reverse: Whether to run from the last token to the first. The outputs keep the order of the input.
        mixed_param_attr: How the projection's weights start and learn, as a `ParamAttr`.
        mixed_bias_param_attr: Whether the projection has a bias, or a `ParamAttr` for it. By default it has none.
        mixed_layer_attr: Dropout and error clipping of the projection, as an `ExtraAttr`.
        gru_bias_attr: Whether the GRU has a bias, or a `ParamAttr` for it. By default it has one.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        gru_layer_attr: Dropout and error clipping of the output, as an `ExtraAttr`.
    """
    name, size = current().name(name, "simple_gru"), whole("simple_gru: size", size)
    gates = _projected(f"{name}_transform", input, 3 * size, mixed_param_attr, mixed_bias_param_attr, mixed_layer_attr)
    return gru_group(gates, size, name, reverse, gru_bias_attr, act, gate_act, gru_layer_attr)


def simple_gru2(
    input: Layer,
    size: int,
    name: str | None = None,
    reverse: bool = False,
    mixed_param_attr: Weight = None,
    mixed_bias_attr: BiasAttr = None,
    gru_param_attr: Weight = None,
    gru_bias_attr: BiasAttr = None,
    act: Act = None,
    gate_act: Act = None,
    mixed_layer_attr: Extra = None,
    gru_cell_attr: Extra = None,
) -> Layer:
    """A GRU with its input projection: `x W` of width `3 * size`, and then `grumemory`.

    It starts from zeros. On nested input it runs over all tokens of a sample, and the output is nested alike.

    Args:
        input: A sequence of dense or sparse rows, of any size.
        size: The width of the output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        reverse: Whether to run from the last token to the first. The outputs keep the order of the input.
        mixed_param_attr: How the projection's weights start and learn, as a `ParamAttr`.
        mixed_bias_attr: Whether the projection has a bias, or a `ParamAttr` for it. By default it has none.
        gru_param_attr: How the recurrent weights start and learn, as a `ParamAttr`.
        gru_bias_attr: Whether the GRU has a bias, or a `ParamAttr` for it. By default it has one.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        mixed_layer_attr: Dropout and error clipping of the projection, as an `ExtraAttr`.
        gru_cell_attr: Dropout and error clipping of the GRU, as an `ExtraAttr`.
    """
    name, size = current().name(name, "simple_gru2"), whole("simple_gru2: size", size)
    gates = _projected(f"{name}_transform", input, 3 * size, mixed_param_attr, mixed_bias_attr, mixed_layer_attr)
    return grumemory(gates, name, reverse, act, gate_act, size, gru_bias_attr, gru_param_attr, gru_cell_attr)


def bidirectional_lstm(
    input: Layer,
    size: int,
    name: str | None = None,
    return_seq: bool = False,
    fwd_mat_param_attr: Weight = None,
    fwd_bias_param_attr: BiasAttr = None,
    fwd_inner_param_attr: Weight = None,
    fwd_act: Act = None,
    fwd_gate_act: Act = None,
    fwd_state_act: Act = None,
    fwd_mixed_layer_attr: Extra = None,
    fwd_lstm_cell_attr: Extra = None,
    bwd_mat_param_attr: Weight = None,
    bwd_bias_param_attr: BiasAttr = None,
    bwd_inner_param_attr: Weight = None,
    bwd_act: Act = None,
    bwd_gate_act: Act = None,
    bwd_state_act: Act = None,
    bwd_mixed_layer_attr: Extra = None,
    bwd_lstm_cell_attr: Extra = None,
    last_seq_attr: Extra = None,
    first_seq_attr: Extra = None,
    concat_attr: Extra = None,
    concat_act: Act = None,
) -> Layer:
    """A bidirectional LSTM: one `simple_lstm` in each direction, with their outputs side by side.

    The `fwd_` arguments are for the forward one, and the `bwd_` arguments for the backward one.

    Args:
        input: A sequence of dense or sparse rows, of any size. If it is nested, both run over all tokens of a sample.
        size: The width of each direction. The output's is `2 * size`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        return_seq: Whether to give a row for each token. By default a sample has one row, of both final outputs.
        fwd_mat_param_attr, bwd_mat_param_attr: How the projection's weights start and learn, as a `ParamAttr`.
        fwd_bias_param_attr, bwd_bias_param_attr: Whether there are a bias and peepholes, or a `ParamAttr` for the one
            parameter of `7 * size` that holds both. By default there are.
        fwd_inner_param_attr, bwd_inner_param_attr: How the recurrent weights start and learn, as a `ParamAttr`.
        fwd_act, bwd_act: The activation of the candidate. By default tanh.
        fwd_gate_act, bwd_gate_act: The activation of the gates. By default a sigmoid.
        fwd_state_act, bwd_state_act: The activation of the cell state, on its way to the output. By default tanh.
        fwd_mixed_layer_attr, bwd_mixed_layer_attr: Dropout and error clipping of the projection, as an `ExtraAttr`.
        fwd_lstm_cell_attr, bwd_lstm_cell_attr: Dropout and error clipping of the LSTM, as an `ExtraAttr`.
        last_seq_attr, first_seq_attr: Dropout and error clipping of the forward and the backward final output, as an
            `ExtraAttr`. They are ignored with `return_seq`.
        concat_attr: Dropout and error clipping of the output, as an `ExtraAttr`.
        concat_act: The activation of the output. By default there is none.
    """
    name = current().name(name, "bidirectional_lstm")
    forward = simple_lstm(
        input,
        size,
        f"{name}_fw",
        False,
        fwd_mat_param_attr,
        fwd_bias_param_attr,
        fwd_inner_param_attr,
        fwd_act,
        fwd_gate_act,
        fwd_state_act,
        fwd_mixed_layer_attr,
        fwd_lstm_cell_attr,
    )
    backward = simple_lstm(
        input,
        size,
        f"{name}_bw",
        True,
        bwd_mat_param_attr,
        bwd_bias_param_attr,
        bwd_inner_param_attr,
        bwd_act,
        bwd_gate_act,
        bwd_state_act,
        bwd_mixed_layer_attr,
        bwd_lstm_cell_attr,
    )
    return _merged(name, forward, backward, return_seq, last_seq_attr, first_seq_attr, concat_attr, concat_act)


def bidirectional_gru(
    input: Layer,
    size: int,
    name: str | None = None,
    return_seq: bool = False,
    fwd_mixed_param_attr: Weight = None,
    fwd_mixed_bias_attr: BiasAttr = None,
    fwd_gru_param_attr: Weight = None,
    fwd_gru_bias_attr: BiasAttr = None,
    fwd_act: Act = None,
    fwd_gate_act: Act = None,
    fwd_mixed_layer_attr: Extra = None,
    fwd_gru_cell_attr: Extra = None,
    bwd_mixed_param_attr: Weight = None,
    bwd_mixed_bias_attr: BiasAttr = None,
    bwd_gru_param_attr: Weight = None,
    bwd_gru_bias_attr: BiasAttr = None,
    bwd_act: Act = None,
    bwd_gate_act: Act = None,
    bwd_mixed_layer_attr: Extra = None,
    bwd_gru_cell_attr: Extra = None,
    last_seq_attr: Extra = None,
    first_seq_attr: Extra = None,
    concat_attr: Extra = None,
    concat_act: Act = None,
) -> Layer:
    """A bidirectional GRU: one `simple_gru2` in each direction, with their outputs side by side.

    The `fwd_` arguments are for the forward one, and the `bwd_` arguments for the backward one.

    Args:
        input: A sequence of dense or sparse rows, of any size. If it is nested, both run over all tokens of a sample.
        size: The width of each direction. The output's is `2 * size`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        return_seq: Whether to give a row for each token. By default a sample has one row, of both final outputs.
        fwd_mixed_param_attr, bwd_mixed_param_attr: How the projection's weights start and learn, as a `ParamAttr`.
        fwd_mixed_bias_attr, bwd_mixed_bias_attr: Whether the projection has a bias, or a `ParamAttr` for it. By default
            it has none.
        fwd_gru_param_attr, bwd_gru_param_attr: How the recurrent weights start and learn, as a `ParamAttr`.
        fwd_gru_bias_attr, bwd_gru_bias_attr: Whether the GRU has a bias, or a `ParamAttr` for it. By default it has
            one.
        fwd_act, bwd_act: The activation of the candidate. By default tanh.
        fwd_gate_act, bwd_gate_act: The activation of the gates. By default a sigmoid.
        fwd_mixed_layer_attr, bwd_mixed_layer_attr: Dropout and error clipping of the projection, as an `ExtraAttr`.
        fwd_gru_cell_attr, bwd_gru_cell_attr: Dropout and error clipping of the GRU, as an `ExtraAttr`.
        last_seq_attr, first_seq_attr: Dropout and error clipping of the forward and the backward final output, as an
            `ExtraAttr`. They are ignored with `return_seq`.
        concat_attr: Dropout and error clipping of the output, as an `ExtraAttr`.
        concat_act: The activation of the output. By default there is none.
    """
    name = current().name(name, "bidirectional_gru")
    forward = simple_gru2(
        input,
        size,
        f"{name}_fw",
        False,
        fwd_mixed_param_attr,
        fwd_mixed_bias_attr,
        fwd_gru_param_attr,
        fwd_gru_bias_attr,
        fwd_act,
        fwd_gate_act,
        fwd_mixed_layer_attr,
        fwd_gru_cell_attr,
    )
    backward = simple_gru2(
        input,
        size,
        f"{name}_bw",
        True,
        bwd_mixed_param_attr,
        bwd_mixed_bias_attr,
        bwd_gru_param_attr,
        bwd_gru_bias_attr,
        bwd_act,
        bwd_gate_act,
        bwd_mixed_layer_attr,
        bwd_gru_cell_attr,
    )
    return _merged(name, forward, backward, return_seq, last_seq_attr, first_seq_attr, concat_attr, concat_act)


def sequence_conv_pool(
    input: Layer,
    context_len: int,
    hidden_size: int,
    name: str | None = None,
    context_start: int | None = None,
    pool_type: BasePoolingType | None = None,
    context_proj_layer_name: str | None = None,
    context_proj_param_attr: BiasAttr = False,
    fc_layer_name: str | None = None,
    fc_param_attr: Weight = None,
    fc_bias_attr: BiasAttr = None,
    fc_act: Act = None,
    pool_bias_attr: BiasAttr = None,
    fc_attr: Extra = None,
    context_attr: Extra = None,
    pool_attr: Extra = None,
) -> Layer:
    """A convolution along a sequence, and pooling to one row for each sample. Also called `text_conv_pool`.

    It is `context_projection`, `fc_layer` and `pooling_layer`.

    Args:
        input: A sequence. If it is nested, windows run over all tokens of a sample.
        context_len: The number of rows in a window.
        hidden_size: The number of filters, which is the width of the output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        context_start: Where a window starts, relative to its token. By default `-(context_len // 2)`, which centres it.
        pool_type: The pooling. By default `MaxPooling()`.
        context_proj_layer_name: The name of the layer of windows. By default `NAME_conv_proj`.
        context_proj_param_attr: Whether the rows beyond the ends are learnt, or a `ParamAttr` for them. By default they
            are zeros.
        fc_layer_name: The name of the convolution's layer. By default `NAME_conv_fc`.
        fc_param_attr: How the filters start and learn, as a `ParamAttr`.
        fc_bias_attr: Whether the convolution has a bias, or a `ParamAttr` for it. By default it has one.
        fc_act: The activation of the convolution. By default tanh.
        pool_bias_attr: Whether a bias follows the pooling, or a `ParamAttr` for it. By default none does.
        fc_attr, context_attr, pool_attr: Dropout and error clipping of the convolution, the windows and the output, as
            an `ExtraAttr`.
    """
    name = current().name(name, "sequence_conv_pooling")
    window = context_projection(input, context_len, context_start, context_proj_param_attr)
    windows = mixed_layer(input=window, name=context_proj_layer_name or f"{name}_conv_proj", layer_attr=context_attr)
    fc_layer_name = fc_layer_name or f"{name}_conv_fc"
    hidden = fc_layer(windows, hidden_size, fc_act, fc_layer_name, fc_param_attr, fc_bias_attr, fc_attr)
    return pooling_layer(hidden, pool_type, name, pool_bias_attr, layer_attr=pool_attr)


text_conv_pool = sequence_conv_pool


def simple_attention(
    encoded_sequence: Layer,
    encoded_proj: Layer,
    decoder_state: Layer,
    transform_param_attr: Weight = None,
    softmax_param_attr: Weight = None,
    weight_act: Act = None,
    name: str | None = None,
) -> Layer:
    """Additive attention: the mean of a sequence, weighted by `softmax(weight_act(state W + encoded_proj) v)`.

    Args:
        encoded_sequence: The sequence to attend to. The output is one row of its size. In a step function it is a
            `StaticInput`, as `encoded_proj` is.
        encoded_proj: The keys: a row for each row of `encoded_sequence`, usually a projection of it.
        decoder_state: The query `state`: one row, of any size.
        transform_param_attr: How `W` starts and learns, as a `ParamAttr`.
        softmax_param_attr: How `v` starts and learns, as a `ParamAttr`.
        weight_act: The activation before `v`. By default tanh.
        name: The prefix of its layers' names: the output is `NAME_pooling`, and the attention weights are
            `NAME_softmax`. By default one is made up.
    """
    name, size = current().name(name, "simple_attention"), size_of("simple_attention", encoded_proj)
    query = _projected(f"{name}_transform", decoder_state, size, transform_param_attr)
    queries = expand_layer(query, encoded_sequence, f"{name}_expand")
    parts = [identity_projection(queries), identity_projection(encoded_proj)]
    combined = mixed_layer(size, parts, f"{name}_combine", weight_act or TanhActivation())
    weights = fc_layer(combined, 1, SequenceSoftmaxActivation(), f"{name}_softmax", softmax_param_attr, False)
    return pooling_layer(scaling_layer(encoded_sequence, weights, f"{name}_scaling"), SumPooling(), f"{name}_pooling")


def _projected(
    name: str, input: Layer, size: int, weight: Weight, bias: BiasAttr = False, extra: Extra = None
) -> Layer:
    """`x W`, as a layer."""
    return mixed_layer(size, full_matrix_projection(input, param_attr=weight), name, bias_attr=bias, layer_attr=extra)


def _merged(
    name: str,
    forward: Layer,
    backward: Layer,
    return_seq: bool,
    last_attr: Extra,
    first_attr: Extra,
    concat_attr: Extra,
    concat_act: Act,
) -> Layer:
    """The two directions of a bidirectional layer, side by side."""
    if not return_seq:
        forward = last_seq(forward, f"{name}_fw_last", layer_attr=last_attr)
        backward = first_seq(backward, f"{name}_bw_last", layer_attr=first_attr)
    return concat_layer([forward, backward], concat_act, name, concat_attr)
