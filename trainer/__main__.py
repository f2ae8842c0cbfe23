"""`python -m trainer [SPEC]`, as the runner starts it."""

import gc
import sys

from trainer.context import JobContext
from trainer.job import run_job, train_cells

if __name__ == "__main__":
    code = run_job(JobContext.from_environment(), lambda context: train_cells(context, *sys.argv[1:]))
    gc.freeze()  # or Python spends a billed second looking for cycles on its way out
    sys.exit(code)
