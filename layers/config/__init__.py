"""Opening a model: from a Python or TOML config, a function or a checkpoint. Also drafting a config."""
