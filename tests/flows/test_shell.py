"""`rungway shell`, at a real pseudo-terminal."""

import fcntl
import os
import signal
import struct
import termios
import threading
from contextlib import suppress

from rungway.leasing.failover import rent
from rungway.providers.job import Job
from rungway.providers.machine import terminal
from rungway.providers.pipes import terminal_arguments
from tests.providers.account import on
from tests.support import wait_for


class Terminal:
    def __init__(self, project, *arguments):
        self.project, self.text, (self.ours, self.theirs) = project, "", os.openpty()
        self.resize(30, 100)
        self.settings = termios.tcgetattr(self.theirs)
        self.process = project.start("shell", *arguments, **dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs))
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(OSError):
            while data := os.read(self.ours, 4096):
                self.text += data.decode(errors="replace")

    def resize(self, lines, columns):
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    def expect(self, words):
        wait_for(lambda: words in self.text or self.process.poll() is not None, words)
        wait_for(lambda: words in self.text, f"{words!r} in {self.text!r}", 2)

    def type(self, keys, until=""):
        os.write(self.ours, keys.encode())
        self.expect(until)

    def ends_with(self, code):
        assert self.process.wait(120) == code, self.text
        assert termios.tcgetattr(self.theirs) == self.settings


@on("local", "ssh", "runpod", "modal")
def test_a_terminal_joins_a_live_job_and_leaves_it_running(project, account):
    lease = account.abandon_a_job(job={"secrets": {"TOKEN": "planted"}, "files": {"code/here": b"found it"}})
    shell = Terminal(project, "run")
    shell.expect("Leaving does not stop its job")
    shell.type('echo "$(cat here), $TOKEN, $(cat "$RUNGWAY_OUTPUT_DIR/model"), $(stty size), é"\n')
    shell.expect("found it, planted, weights, 30 100, é")
    shell.resize(40, 120)
    shell.type('until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; sh -c \'echo $((6*7)); sleep 600\'\n', "42")
    shell.type("\x03", "^C")
    shell.type("echo back $((1+1)); exit 3\n", "back 2")
    shell.ends_with(0)
    assert account.controller.provider(lease.compute).machine(lease.name).state == "running"

    shell = Terminal(project, lease.name)
    shell.type("echo again $((1+2))\n", "again 3")
    project.run("cancel", "run")
    shell.ends_with(0)
    assert "job has ended" in shell.text
    wait_for(lambda: not account.rig.machines_alive(), "the machine to go", 10)
    assert "has no machine that is running" in project.run("shell", "run", expect=2).stderr


@on("runpod")
def test_a_machine_that_is_rented_for_a_shell_is_booked_and_goes_when_the_user_leaves(served, account, server):
    served.env["PREFECT_API_URL"] = server.url
    assert "--cap USD" in served.run("shell", expect=2).stderr
    shell = Terminal(served, "--cap", "2", "--name", "poke")
    shell.expect("Go ahead?")
    assert not account.standin.pods
    shell.type("y\n", "Leaving gives it back")
    shell.type('wc -l < data.csv > "$RUNGWAY_OUTPUT_DIR/lines"; echo saved $((1+1))\n', "saved 2")
    [lease] = served.books.leases()
    assert (lease.reserved_usd, served.json("runs")["runs"][0]["kind"]) == (2, "shell")
    other = Terminal(served, "poke")
    other.type("echo here $((1+1))\n", "here 2")
    shell.type("exit\n", "Waiting for any other terminal")
    shell.process.send_signal(signal.SIGHUP)
    shell.ends_with(1)
    other.type("sleep 2; echo still $((1+1)); exit\n", "still 2")
    wait_for(lambda: served.json("runs")["runs"][0]["status"] == "completed", "the run to end")
    assert (served.root / "runs/poke/command/lines").read_text().strip() == "121"
    assert [row["outcome"] for row in served.ledger_rows()] == ["completed"]
    account.assert_clean_and_booked()


def test_ctrl_c_gives_back_a_shells_machine_that_is_still_installing(served):
    served.configure(compute=[{"provider": "local", "hourly_rate_usd": 3.6}])
    served.write("slow/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "slow"\nbackend-path = ["."]\n')
    served.write("slow/slow.py", "import time; time.sleep(600)")
    shell = Terminal(served, "--cap", "2", "-y", "--requirements", served.write("needs.txt", "./slow"))
    shell.expect("Installing the requirements")
    shell.type("\x03")
    shell.ends_with(1)
    assert ([row["outcome"] for row in served.ledger_rows()], served.job_processes()) == (["cancelled"], [])


@on("local")
def test_a_shells_machine_waits_for_a_terminal_that_was_cut_off_and_then_goes(project, account):
    def keeper(patience_s):
        job = Job(["one"], terminal_arguments(terminal.KEEP, patience_s), in_python=True, env={"RUNGWAY_SHELL": "1"})
        return rent(
            account.controller, account.request(), [account.controller.provider({"provider": "local"})], lambda _: job
        )

    assert account.finish(unvisited := keeper("0.5")).outcome == "completed"
    assert "No terminal was open" in (unvisited.logs / "job.log").read_text()
    rental, shell = keeper("600"), Terminal(project, "run")
    shell.type("echo $((6*7))\n", "42")
    shell.process.send_signal(signal.SIGKILL)
    wait_for(lambda: not project.processes(), "the far end of the terminal to notice")
    script = project.write("script", "echo $((7*7))\n")
    with script.open() as piped:
        assert project.run("shell", "run", stdin=piped).stdout == "49\n"
    assert account.finish(rental).outcome == "completed"
