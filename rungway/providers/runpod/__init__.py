"""Pods on RunPod, through its REST v2 API and SSH.

This is tested only against a stand-in, which follows RunPod's specification, its client's code and its users' public
reports. It is unproven that a real pod can remove itself with its own key, so `rungway doctor --live` checks that.
"""
