import shutil

from providers.protocol import Offer
from rungway_core.work.ladder import LadderWork
from tests.support import new_run, write_csv
from trainer.context import JobContext
from trainer.job import run_job
from trainer.spec import SPEC_FILE


def draft(root, run_id, rows, header=("text", "label"), **settings):
    data = {"train": str(write_csv(root / f"{run_id}.csv", rows, header)), **settings.pop("data", {})}
    return LadderWork.draft(new_run(root, run_id, data=data, **settings))


def train(root, run_id, rows, **settings):
    """Trains each rung for real, straight into the run's folder."""
    (job := root / "job").mkdir(exist_ok=True)
    run = (work := draft(root, run_id, rows, **settings)).run
    run.save()
    for target in work.demands():
        shutil.copytree(run.path / "data", job, dirs_exist_ok=True)
        (job / SPEC_FILE).write_bytes(target.job(Offer(0, rented=False, remote=False), []).files[f"inputs/{SPEC_FILE}"])
        assert run_job(JobContext(job, run.outputs(target.name), job, job / "events.jsonl")) == 0
        target.score()
    return work


def ship(root, run_id, rows, **settings):
    """Gives the document of `run --json`, and the run."""
    (work := train(root, run_id, rows, **settings)).ship()
    work.conclude()
    return work.results(), work.run
