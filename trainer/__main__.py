"""`python -m trainer`, as the runner starts it."""

import sys

from trainer.context import JobContext
from trainer.job import run_job

if __name__ == "__main__":
    sys.exit(run_job(JobContext.from_environment()))
