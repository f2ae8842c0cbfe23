"""The table of rungs, and one module for each."""
