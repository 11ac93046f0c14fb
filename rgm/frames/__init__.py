"""Planning a batch: which rows each value has, how groups sort them into frames, and the indexes between them."""
