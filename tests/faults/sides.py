"""What really ran and what it cost, on each provider's own side. Nothing here reads Rungway's records."""

import signal
from contextlib import contextmanager

from tests.support import DOLLAR_A_SECOND

HUNG = "trap '' TERM; (setsid sh -c \"{witness}\" &); echo started; sleep 600"
FINISHING = '(setsid sh -c "{witness}" &); echo started; sleep 1; echo done > $RUNGWAY_OUTPUT_DIR/result'


class Local:
    """A process of the job notes the time for as long as it lives, at a dollar a second."""

    cap = 6
    compute = DOLLAR_A_SECOND

    def __init__(self, project):
        self.project, self.times = project, project.root.parent / "times"
        self.times.mkdir()
        self.witness = f"while date +%s.%N >> {self.times}/\\$\\$; do sleep 0.05; done"

    def machines(self):
        return len({process.environ()["RUNGWAY_JOB_DIR"] for process in self.project.job_processes()})

    def charged(self):
        lives = [[float(line) for line in path.read_text().split()] for path in self.times.iterdir()]
        return sum(times[-1] - times[0] for times in lives if times)

    def lose_watchdog(self):
        self.project.job_process("runner.py").send_signal(signal.SIGKILL)

    # Nothing can refuse a SIGKILL, so the other exception to the cap does not arise here.
    refusing_termination = None


@contextmanager
def local(project):
    yield Local(project)


SIDES = {"local": local}
