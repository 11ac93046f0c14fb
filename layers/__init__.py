"""The vocabulary of configs: layer functions that build ops."""
