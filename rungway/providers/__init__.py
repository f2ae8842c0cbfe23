"""Machines behind one small protocol, and the runner that starts a job on them."""
