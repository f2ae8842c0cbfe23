"""`python -m trainer [SPEC | --smoke]`, as the runner starts it."""

import gc
import sys
import time

from trainer.context import JobContext
from trainer.job import run_job, train_cells


def work(context: JobContext) -> None:
    if sys.argv[1:] != ["--smoke"]:
        return train_cells(context, *sys.argv[1:])
    began = time.perf_counter()
    from trainer.smoke import smoke

    return smoke(context, began)


if __name__ == "__main__":
    code = run_job(JobContext.from_environment(), work)
    gc.freeze()  # or Python spends a billed second looking for cycles on its way out
    sys.exit(code)
