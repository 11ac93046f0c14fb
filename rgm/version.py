"""The release's number, which checkpoints record."""

__version__ = "0.1.0"
