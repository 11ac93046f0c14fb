"""Example configs, and small samples of our own making. `rgm example` copies them out."""
