"""Sweeps and maps: many units of work, dealt out in batches, each of which is an ordinary job."""
