"""The code that exports carry. Of Rungway, it may import only what is bundled with it: see `bundle.py`."""
