"""Modal: one GPU Sandbox for each lease, with its folder on a Volume.

This is tested only against a stand-in, to which Modal's own client talks. A Sandbox has two watchdogs: Modal's timeout,
and the deadline in our entrypoint. It is unproven that the real timeout holds to within `margin_seconds`.
"""
