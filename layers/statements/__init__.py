"""What a config states beside its layers: its data and its training settings."""
