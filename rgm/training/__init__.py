"""Training: the loop over passes, optimisers, learning rate schedules, early stopping and resuming."""
