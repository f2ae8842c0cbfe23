"""The Prefect flows: the order of the steps, and no logic of their own."""
