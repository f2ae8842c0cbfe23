"""Runs, plans, commands, sweeps and maps on machines, under a cap."""
