"""Models as values: typed nodes, how to build and store them, and the float64 reference that says what they mean."""
