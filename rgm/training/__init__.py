"""Fitting a model: optimisers, evaluators, checkpoints and the training loop."""
