"""One module for each command: it opens a dataset, runs its recipe, lays it out and writes it."""
