"""How each rung's model is loaded without Rungway. A module has the name of the rung's own, and adds to `LOADERS`.

That of a rung without an encoder goes into exports too, so it may need only the standard library and NumPy.
"""
