"""The user's own GPU box over SSH, and the SSH transport that RunPod shares."""
