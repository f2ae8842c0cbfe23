"""Prefect flows and the run configuration: the order of the steps, and no logic of their own."""
