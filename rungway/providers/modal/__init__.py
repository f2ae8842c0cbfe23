"""Modal: one GPU Sandbox for each lease, with its folder on a Volume."""
