"""Looking inside a model: its summary, printed layers, statistics, gradient checks and the search for a NaN."""
