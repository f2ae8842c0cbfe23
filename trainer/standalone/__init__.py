"""The code that loads a model without Rungway. `trainer/bundle.py` joins it with the runtime into one file.

Of our own code, these modules may import only each other and the runtime.
"""
