"""Using a model without changing it: prediction, evaluation, streams and quantisation."""
