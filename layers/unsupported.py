"""Layers of the original trainer that rgm leaves out. Each can be imported, and is refused when it is called."""

from collections.abc import Callable
from typing import NoReturn

from rgm.layers.base.network import refuse

_IMAGE_LAYERS = (
    "bilinear_interp_layer",
    "block_expand_layer",
    "conv_operator",
    "conv_projection",
    "img_cmrnorm_layer",
    "img_conv_bn_pool",
    "img_conv_group",
    "img_conv_layer",
    "img_pool_layer",
    "maxout_layer",
    "simple_img_conv_pool",
    "small_vgg",
    "spp_layer",
    "vgg_16_network",
)
_ACROSS_SAMPLES = "It mixes the samples of a batch, which rgm keeps apart."
ADVICE = dict.fromkeys(_IMAGE_LAYERS, "rgm has no image layers.") | {
    "CudnnAvgPooling": "Use AvgPooling.",
    "CudnnMaxPooling": "Use MaxPooling.",
    "batch_norm_layer": f"{_ACROSS_SAMPLES} Use layer_norm.",
    "eos_layer": "beam_search finds the end of a sequence by its eos_id.",
    "lambda_cost": "Use rank_cost on pairs.",
    "selective_fc_layer": "Use fc_layer, or for very many classes hsigmoid or nce_layer.",
    "trans_layer": _ACROSS_SAMPLES,
}

__all__ = list(ADVICE)


def refusal(name: str, advice: str) -> Callable[..., NoReturn]:
    """Make a function called `name` that raises a `ConfigError` with this advice, whatever its arguments."""

    def refused(*args: object, **keywords: object) -> NoReturn:
        refuse(f"{name} is not supported. {advice}")

    refused.__doc__ = f"Not supported: a call raises `ConfigError`. {advice}\n\nArgs:\n    args, keywords: Ignored."
    refused.__name__ = refused.__qualname__ = name
    return refused


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name not in ADVICE:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return refusal(name, ADVICE[name])
