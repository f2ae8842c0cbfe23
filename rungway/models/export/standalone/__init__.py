"""The code that exports carry. Of our own code, it may import only the trainer's `runtime` and `standalone`."""
