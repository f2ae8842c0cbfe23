"""The training job. It is uploaded as it is, so it imports nothing else of Rungway."""
