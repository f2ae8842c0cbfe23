"""A ladder's scores, their intervals, and the rung to recommend."""
