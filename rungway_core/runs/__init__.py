"""A run's folder: its record, its data, its logs and its copies."""
