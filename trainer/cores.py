"""How the CPU's threads wait for each other. Standard library only, since it must come before torch is imported."""

import os

SPINS = "2000"


def share_cores() -> None:
    """By default an idle thread spins for milliseconds, on the core that the thread it waits for needs.

    With another process on one of two cores, that makes training over ten times slower. A short spin still bridges
    the gap between two operations on an idle machine.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", SPINS)  # GNU's OpenMP, which torch uses on Linux
        os.environ.setdefault("KMP_BLOCKTIME", "0")  # LLVM's and Intel's
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # NumPy's threads spin for 2 to this power cycles
