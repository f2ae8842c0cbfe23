"""Choosing, blending, calibrating, scoring and exporting classifiers."""
