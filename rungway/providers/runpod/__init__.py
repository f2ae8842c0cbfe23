"""Pods on RunPod, through its REST v2 API and SSH."""
