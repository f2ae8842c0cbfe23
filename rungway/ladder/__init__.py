"""The bridge between the two wings: a ladder's rungs as jobs, and their results as a model."""
