"""What really ran and what it cost, on each provider's own side. Nothing here reads Rungway's records."""

import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from tests.providers.rigs import QUICK_MODAL, QUICK_RUNPOD
from tests.standins.modal import serving_modal
from tests.standins.openssh import serving_openssh
from tests.standins.runpod import serving_runpod
from tests.support import DOLLAR_A_SECOND, wait_for


class OwnMachine:
    """A process of the job notes the time for as long as it lives, at a dollar a second."""

    # Nothing can refuse a SIGKILL, so the other exception to the cap does not arise here.
    refusing_termination = None

    def __init__(self, project, compute, cap, jobs):
        self.project, self.compute, self.cap, self.times = project, compute, cap, project.root.parent / "times"
        self.times.mkdir()
        self.witness = f"while date +%s.%N >> {self.times}/\\$\\$; do sleep 0.05; done"
        self._jobs = jobs

    def machines(self):
        return min(len(self.project.job_processes()), 1)

    def rented(self):
        return len(list(self.times.iterdir()))

    def storage(self):
        return len(list(self.project.root.parent.glob(f"{self._jobs}/*")))

    def has_checkpoint(self):
        return any(self.project.root.parent.glob(f"{self._jobs}/*/checkpoints/*.safetensors"))

    def watch_the_trainer(self):
        """It has no witness among its own processes."""
        [trainer, *_] = self.project.job_process("runner.py").children()

        def note_the_time():
            began = now = time.time()
            with suppress(psutil.Error, OSError):
                while trainer.status() != psutil.STATUS_ZOMBIE:
                    (self.times / "trainer").write_text(f"{began} {now}")
                    time.sleep(0.1)
                    now = time.time()

        threading.Thread(target=note_the_time, daemon=True).start()

    def charged(self):
        lives = [[float(line) for line in path.read_text().split()] for path in self.times.iterdir()]
        return sum(times[-1] - times[0] for times in lives if times)

    def lose_watchdog(self):
        self.project.job_process("runner.py").send_signal(signal.SIGKILL)


class RunPod:
    """The stand-in's own bill, with an A100 at about a dollar a second."""

    cap, witness = 22, "true"
    compute = (QUICK_RUNPOD | {"boot_limit_minutes": 0.2, "collect_within_minutes": 0.05},)

    def __init__(self, standin):
        self.standin, self.charged = standin, standin.charged

    def machines(self):
        return len(self.standin.live_pods())

    def rented(self):
        return len(self.standin.pods)

    def storage(self):
        return len(self.standin.live_volumes())

    def has_checkpoint(self):
        return any(self.standin.root.glob("pod*/rungway/*/checkpoints/*.safetensors"))

    def lose_watchdog(self):
        self.standin.live_pods()[0].process.send_signal(signal.SIGSTOP)

    @contextmanager
    def refusing_termination(self):
        self.standin.refuses_deletes = True
        yield
        self.lose_watchdog()  # or it would be the one to end the pod, unseen
        self.standin.refuses_deletes = False


class Modal:
    """The stand-in's own bill, with an L4 at about a dollar a second."""

    cap, witness, compute = 22, "true", (QUICK_MODAL,)

    def __init__(self, standin):
        self.standin, self.charged = standin, standin.charged

    def machines(self):
        return len(self.standin.live_sandboxes())

    def rented(self):
        return len(self.standin.sandboxes)

    def storage(self):
        return len({path.split("/")[1] for path in self.standin.stored("jobs/")})

    def has_checkpoint(self):
        return any("/blobs/" in path for path in self.standin.stored("jobs/"))  # a checkpoint is kept in one

    def lose_watchdog(self):
        """Modal's timeout has to fail, and our entrypoint with it. Results leave through it, so they go first."""
        wait_for(lambda: any(path.endswith("/snapshot.json") for path in self.standin.stored("jobs/")), "the result")
        self.standin.enforces_timeouts = False
        for process in psutil.Process(self.standin.live_sandboxes()[0].process.pid).children():
            process.suspend()

    @contextmanager
    def refusing_termination(self):
        self.lose_watchdog()
        self.standin.refuses_terminate = True
        yield
        self.standin.refuses_terminate = False


@contextmanager
def modal(project):
    with serving_modal(price_factor=2400) as standin:
        project.env.update(standin.environment)
        yield Modal(standin)


@contextmanager
def local(project):
    yield OwnMachine(project, DOLLAR_A_SECOND, 6, "state/rungway/projects/*/machines")


@contextmanager
def ssh(project):
    with serving_openssh(project.root.with_name(f"{project.root.name}-box"), project.root) as config:
        entry = {"provider": "ssh", "host": "gpu-box", "ssh_config": str(config), "hourly_rate_usd": 3600}
        yield OwnMachine(project, [entry | {"python": sys.executable}], 8, "*-box/.cache/rungway/jobs")


@contextmanager
def runpod(project):
    with serving_runpod(price_factor=2000) as standin:
        project.env.update(standin.environment)
        yield RunPod(standin)


SIDES = {"local": local, "ssh": ssh, "runpod": runpod, "modal": modal}
