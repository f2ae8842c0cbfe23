"""Shows that a process is working on a run, and lets `rungway cancel` reach it.

A request is a file and not a signal, since a stored process id could be a stranger's by now, or another host's.
"""

import atexit
import os
import secrets
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from rungway.jobs.run import ENDING_FILE, PRESENCE, Run
from rungway.leasing.controller import Controller
from rungway.ledger.locks import Lock

LOOK_EVERY_S = 0.5
UNHEARD_S = 30
"""How long to wait for a command that holds the run and takes no requests, as `threshold` and `prune` do."""

_attended: set[str] = set()


def attend(run: Run) -> None:
    """From here until this process ends, the run counts as running, and a request to cancel it arrives as SIGTERM."""
    with suppress(OSError):
        (run.path / ENDING_FILE).unlink()
    if run.run_id in _attended:
        return
    _attended.add(run.run_id)
    name = f"{PRESENCE}-{run.run_id}-{secrets.token_hex(4)}"
    lock = run.books.lock(name).acquire()
    requests = _request_files(run, name)
    atexit.register(_leave, lock, requests)

    def obey() -> None:
        while not any(map(os.path.exists, requests)):
            time.sleep(LOOK_EVERY_S)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    threading.Thread(target=obey, daemon=True).start()


def require_no_other_controller(run: Run) -> None:
    """It comes before anything is saved, so that a second request cannot change the caps of a run that is under way."""
    ours = 1 if run.run_id in _attended else 0
    has_ended = (run.path / ENDING_FILE).exists()  # a process may outlive its work on the run
    if len(run.attendants()) > ours and not has_ended:
        raise run.refusal_while_live()


def ask_to_stop(run: Run) -> bool:
    """Says whether anyone is listening. Each request names one process's lock, so it cannot stop a later `resume`."""
    names = run.attendants()
    for name in names:
        for path in _request_files(run, name):
            with suppress(OSError):
                path.touch()
    return bool(names)


def _request_files(run: Run, name: str) -> list[Path]:
    return [path.with_suffix(".cancel") for path in run.books.lock_files(name)]


def _leave(lock: Lock, requests: list[Path]) -> None:
    with suppress(OSError):
        lock.release()
        lock.remove()
        for path in requests:
            path.unlink(missing_ok=True)


def stop_controllers(controller: Controller, run: Run) -> bool:
    """Waits until they have gone, however long their download takes. Says whether they did."""
    unheard_s = 0.0
    while run.has_controller:
        if not ask_to_stop(run):
            unheard_s += LOOK_EVERY_S
            if unheard_s > UNHEARD_S:
                return False
        controller.clock.sleep(LOOK_EVERY_S)
    return True
