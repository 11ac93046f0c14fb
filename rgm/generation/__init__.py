"""Generating sequences: greedy search, beam search and sampling."""
