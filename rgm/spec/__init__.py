"""What a config states, as plain values: the graph, its output heads, its evaluators and its settings."""
