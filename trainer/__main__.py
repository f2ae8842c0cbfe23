"""`python -m trainer [SPEC | --smoke | --check | --trials FD]`, as the runner or the unit pool starts it."""

import gc
import os
import sys
import time

from .context import JobContext
from .cores import keep_to_quota, share_cores
from .spec import SPEC_FILE, TrainSpec


def work(context: JobContext) -> int | None:
    began = time.perf_counter()
    asked, *rest = sys.argv[1:] or [SPEC_FILE]
    if asked == "--smoke":
        from .smoke import smoke

        smoke(context, began)
        return None
    if asked == "--check":
        from .smoke import check

        check(context, began)
        return None
    spec = None if asked == "--trials" else TrainSpec.load(context.inputs / asked)
    if spec and not _needs_workers(spec, context):
        from .job import train_cells

        train_cells(context, spec)
        return None
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or a library's look for a GPU would start CUDA before a fork
    from .workers import serve_trials, spread_cells

    if spec:
        return spread_cells(context, spec)
    return serve_trials(context, descriptor=int(*rest))


def _needs_workers(spec: TrainSpec, context: JobContext) -> bool:
    side_by_side = (spec.cells_per_gpu or 1) > 1
    return spec.model is not None and (context.gpus > 0 or side_by_side)


def main() -> int:
    share_cores()
    keep_to_quota()
    from .job import run_job

    code = run_job(JobContext.from_environment(), work)
    gc.freeze()  # or Python spends a billed second looking for cycles on its way out
    return code


if __name__ == "__main__":
    sys.exit(main())
