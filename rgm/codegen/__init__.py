"""Code generation: from a flat graph to a program, which is a table of kernel calls."""
