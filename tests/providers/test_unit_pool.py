"""The pool of a sweep's trials, as a process with a job's folders."""

import json
import os
import subprocess
import sys

from rungway.providers.machine import layout, unit_pool
from tests.support import REPOSITORY, read_lines


def test_a_trainer_that_hangs_before_its_first_trial_is_ended_and_no_trial_is_blamed(tmp_path):
    orders = dict.fromkeys(("spread_over", "retry_alone", "unproven", "outputs_resume", "memory_gb"), 0)
    orders |= {"units": [{"id": "a", "argv": ["a.json"], "values": {}}], "at_a_time": 1, "no_progress_s": 0.1}
    orders["server"] = ["-c", "import time; time.sleep(100)"]
    for folder in ("inputs", "outputs"):
        (tmp_path / folder).mkdir()
    (tmp_path / "inputs" / unit_pool.ORDERS).write_text(json.dumps(orders))
    (tmp_path / layout.SPEC).write_text('{"secrets": []}')
    (tmp_path / layout.LOG).touch()
    job = {"RUNGWAY_JOB_DIR": str(tmp_path), "RUNGWAY_EVENTS": str(tmp_path / "events"), "RUNGWAY_STOP_AT": "inf"}
    done = subprocess.run([sys.executable, "-m", unit_pool.__name__], cwd=REPOSITORY, env=os.environ | job, check=False)
    assert done.returncode == 137
    assert [event["kind"] for event in read_lines(tmp_path / "events") if event["event"] == "error"] == ["transient"]
    assert list((tmp_path / "outputs").iterdir()) == []
