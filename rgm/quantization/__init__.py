"""Quantisation: frozen weights of 8 or 4 bits, which multiply float32 activations or ones rounded to 8 bits."""
