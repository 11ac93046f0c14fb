"""rgm's speed and memory beside its peers'. See README.md."""
