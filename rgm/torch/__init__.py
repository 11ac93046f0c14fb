"""rgm within PyTorch: a model as a `torch.nn.Module`, and the weights of PyTorch's layers in rgm's, and back."""

from rgm.extras import require_extra

require_extra("rgm.torch", "torch", "torch")

from rgm.torch.module import Module, Nested  # noqa: E402
from rgm.torch.weights import load_weights, store_weights  # noqa: E402

__all__ = ["Module", "Nested", "load_weights", "store_weights"]
