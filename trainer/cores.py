"""How many threads work, and how they wait. Importing this loads no library, since it must come before torch."""

import os
import sys

SPINS = "2000"
FLOPS_A_CORE = 5e10


def share_cores() -> None:
    """By default an idle thread spins for milliseconds, on the core that the thread it waits for needs.

    With another process on one of two cores, that makes training over ten times slower. A short spin still bridges
    the gap between two operations on an idle machine.

    The libraries read these variables as they load, so this has no effect in a program that has imported torch already.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", SPINS)  # GNU's OpenMP, which torch uses on Linux
        os.environ.setdefault("KMP_BLOCKTIME", "0")  # LLVM's and Intel's
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # NumPy's threads then spin for 2**16 cycles


def keep_to_quota(processes: int = 1) -> None:
    """Lowers this process's threads to its share of the cores that may be used, and never raises them.

    Libraries count all the cores of a container's host, and are then throttled to the container's quota.
    """
    import joblib
    from threadpoolctl import ThreadpoolController

    most = max(joblib.cpu_count() // processes, 1)
    if most >= (os.cpu_count() or 1):
        return
    torch = sys.modules.get("torch")
    if torch:
        torch.set_num_threads(min(torch.get_num_threads(), most))
    for pool in ThreadpoolController().lib_controllers:
        pool.set_num_threads(min(pool.num_threads, most))
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):  # for what is loaded later
        asked = os.environ.get(name) or os.environ.get("OMP_NUM_THREADS", "")
        os.environ[name] = str(min(int(asked), most) if asked.isdigit() else most)


def cpu_flops() -> float:
    """Estimates what this machine's cores can do together, in operations a second."""
    return FLOPS_A_CORE * min(os.cpu_count() or 1, 16)
