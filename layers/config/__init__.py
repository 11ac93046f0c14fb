"""Configs: running a Python or TOML one, making a `Model` of it or of a checkpoint, and drafting one from data."""
