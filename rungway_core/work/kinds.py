"""Finishes the work of leases that `reap` collected, as far as that needs no machine."""

from contextlib import suppress

from filelock import Timeout

from leasing.controller import Desk
from leasing.folders import RunFolder
from leasing.reap import Finding
from rungway_core.errors import ConfigError
from rungway_core.runs.run import find_run, work_lock
from trainer.recipe import RUNGS


def finish_collected(desk: Desk, findings: list[Finding]) -> None:
    """A series is left to its next command, which has to deal out the rest anyway."""
    for lease in (desk.books.lease(finding.lease) for finding in findings if finding.action == "closed"):
        folder = RunFolder(desk.books.root, lease.run_id)
        with suppress(ConfigError, Timeout), desk.books.lock(work_lock(folder, lease.target)).acquire(timeout=0):
            if lease.target in RUNGS and (record := find_run(folder)):
                from rungway_core.work.ladder import finish_rung

                finish_rung(folder, record, lease.target)
