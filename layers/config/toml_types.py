"""The names that a TOML config can give as a `type`, an activation or a pooling.

A function of `rgm.layers` becomes a type when it is listed here. Its signature gives the keys of its table.
"""

from collections.abc import Callable
from typing import Any

from rgm import layers
from rgm.layers import unsupported

_LAYERS = """
    classification_cost cross_entropy cross_entropy_with_selfnorm huber_cost multi_binary_label_cross_entropy
    rank_cost regression_cost sum_cost
    addto_layer conv_shift_layer convex_comb_layer cos_sim dropout_layer interpolation_layer linear_comb_layer
    maxid_layer out_prod_layer power_layer repeat_layer scaling_layer slope_intercept_layer sum_to_one_norm_layer
    memory recurrent_group print_layer
    embedding_layer fc_layer fused_linear tensor_layer weight_only_linear concat_layer mixed_layer layer_norm
    bidirectional_gru bidirectional_lstm gru_group gru_unit lstmemory_group lstmemory_unit sequence_conv_pool
    simple_attention simple_gru simple_gru2 simple_lstm text_conv_pool
    context_projection dotmul_operator dotmul_projection full_matrix_projection identity_projection
    scaling_projection table_projection trans_full_matrix_projection
    get_output_layer gru_step_layer grumemory lstm_step_layer lstmemory recurrent_layer
    causal_conv decay_gru gated_delta gru lru lstm mamba2 min_gru rms_norm self_attention slice_layer slstm
    expand_layer first_seq last_seq pooling_layer seq_concat_layer
    cross_layer fields_layer history_layer previous_layer residual_rnn set_layer summary_layer
    item_cost item_softmax recency_weights
    crf_decoding_layer crf_layer ctc_layer hsigmoid nce_layer sampling_id_layer warp_ctc_layer
"""
_EVALUATORS = """
    accuracy_evaluator auc_evaluator chunk_evaluator classification_error_evaluator
    classification_error_printer_evaluator column_sum_evaluator ctc_error_evaluator gradient_printer_evaluator
    mae_evaluator maxframe_printer_evaluator maxid_printer_evaluator multi_label_f1_evaluator perplexity_evaluator
    pnpair_evaluator precision_recall_evaluator recall_at_k_evaluator rmse_evaluator seqtext_printer_evaluator
    sequence_error_evaluator sum_evaluator value_printer_evaluator
"""

# Types that are known only to be refused, with advice.
REFUSED = unsupported.ADVICE | {
    "beam_search": "Generation needs a Python config.",
    "data_layer": "State the data under [inputs].",
}


def _functions(names: list[str], optional_suffix: str) -> dict[str, Callable[..., Any]]:
    functions = {name: getattr(layers, name) for name in names}
    return {name.removesuffix(optional_suffix): function for name, function in functions.items()} | functions


LAYER_TYPES = _functions([*_LAYERS.split(), *REFUSED], "_layer")
EVALUATOR_TYPES = _functions(_EVALUATORS.split(), "_evaluator")
ACTIVATIONS = {
    "abs": layers.AbsActivation,
    "brelu": layers.BReluActivation,
    "exp": layers.ExpActivation,
    "gelu": layers.GeluActivation,
    "identity": layers.IdentityActivation,
    "linear": layers.LinearActivation,
    "log": layers.LogActivation,
    "reciprocal": layers.ReciprocalActivation,
    "relu": layers.ReluActivation,
    "stanh": layers.STanhActivation,
    "sequencesoftmax": layers.SequenceSoftmaxActivation,
    "sigmoid": layers.SigmoidActivation,
    "silu": layers.SiluActivation,
    "softplus": layers.SoftplusActivation,
    "softrelu": layers.SoftReluActivation,
    "softmax": layers.SoftmaxActivation,
    "sqrt": layers.SqrtActivation,
    "square": layers.SquareActivation,
    "tanh": layers.TanhActivation,
}
POOLINGS = {
    "attention": layers.AttentionPooling,
    "avg": layers.AvgPooling,
    "max": layers.MaxPooling,
    "squarerootn": layers.SquareRootNPooling,
    "sum": layers.SumPooling,
}
