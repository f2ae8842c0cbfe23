"""Checks a set-up: for free, and on a real machine for what no stand-in can show."""
