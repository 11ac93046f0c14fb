"""Looking inside a model: printed layers, summaries, plots, gradient checks and the search for a NaN."""
