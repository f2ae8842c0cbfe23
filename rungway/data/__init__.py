"""Reads the tables that people bring, and splits them for training."""
