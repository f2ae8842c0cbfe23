"""All that runs on the machine, on whatever Python it has. These modules use the standard library of 3.9 only.

They import one another only as `from rungway.providers.machine import NAME`, which is what `loader` provides there.
"""
