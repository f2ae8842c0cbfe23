"""A ladder's scores and their intervals; what to ship, the rung that is enough, and where the next dollar goes."""
