"""The user's own machine, driven like a rented one."""
