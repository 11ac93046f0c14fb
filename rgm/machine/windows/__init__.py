"""Running within a memory budget: a batch in parts, and a long sample in windows of its outermost steps."""
