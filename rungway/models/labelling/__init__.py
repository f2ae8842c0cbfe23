"""`rungway label`: which unlabelled rows are worth a person's time, and where the labelling stands."""
