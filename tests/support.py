"""Drives the real command and a real Prefect server."""

import csv
import io
import json
import os
import random
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tarfile
import time
import zipfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from rungway.ledger.books import Books
from tests import forks, services
from tests.json_keys import check_json_keys

# Started in the background or under nohup, this process ignores these, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

REPOSITORY = Path(__file__).parent.parent
LINKED = ("flows", "tasks", "trainer", "ledger")
"""These folders stand at the top, and `rungway/` has a link to each."""
BIN = Path(sys.executable).parent
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
HEADER = "timestamp,target,est_cost_usd,actual_cost_usd,gpu_hours,api_calls,notes\n"
DOLLAR_A_SECOND = [{"provider": "local", "hourly_rate_usd": 3600}]

FENCE = {"https_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1,localhost,huggingface.co,hf.co"}

TOPICS = {
    "NA": ["rain", "cloud", "storm", "wind", "snow", "sun"],
    "01": ["bread", "soup", "rice", "bean", "cake", "tea"],
    "1.0": ["goal", "team", "match", "coach", "ball", "score"],
}
FILLER = ["the", "a", "today", "very", "some", "good", "bad", "was", "is", "more", "no", "again"]
WORDS = [word for words in (*TOPICS.values(), FILLER) for word in words]


def labelled_rows(count, seed=0):
    """Distinct texts of mixed lengths, in unbalanced classes whose labels look like numbers or missing values."""
    rng = random.Random(seed)
    rows = {}
    while len(rows) < count:
        label = rng.choices(list(TOPICS), [6, 3, 2])[0]
        words = rng.choices(TOPICS[label], k=3) + rng.choices(FILLER, k=rng.randint(1, 12))
        rng.shuffle(words)
        rows[" ".join(words)] = label
    return list(rows.items())


def tagged_rows(count, seed=0):
    """Distinct texts with the words of none to three topics, and those topics."""
    rng = random.Random(seed)
    rows = {}
    while len(rows) < count:
        labels = tuple(
            sorted(label for label, share in zip(TOPICS, (0.5, 0.3, 0.15), strict=True) if rng.random() < share)
        )
        words = [word for label in labels for word in rng.choices(TOPICS[label], k=2)]
        words += rng.choices(FILLER, k=rng.randint(2, 8))
        rng.shuffle(words)
        rows[" ".join(words)] = labels
    return list(rows.items())


def paired_rows(count, seed=0):
    """Two texts, and whether they share their topic."""
    rows = labelled_rows(2 * count, seed)
    pairs = []
    for (first, first_topic), (second, second_topic) in zip(rows[:count], rows[count:], strict=True):
        pairs.append((first, second, "same" if first_topic == second_topic else "other"))
    return pairs


def scored_rows(count, seed=0, noise=0.4):
    """Distinct texts, whose score from 1 to 5 rises with their words of weather and falls with those of food."""
    rng = random.Random(seed)
    rows = {}
    while len(rows) < count:
        good = rng.randint(0, 4)
        words = rng.choices(TOPICS["NA"], k=good) + rng.choices(TOPICS["01"], k=4 - good)
        words += rng.choices(FILLER, k=rng.randint(2, 6))
        rng.shuffle(words)
        rows[" ".join(words)] = round(min(max(rng.gauss(1 + good, noise), 1), 5), 2)
    return list(rows.items())


def in_long_texts(rows, sentences=20, seed=0):
    """Puts each text, as a sentence, at a random place among sentences that decide nothing."""
    rng = random.Random(seed)
    planted = []
    for text, label in rows:
        pieces = [" ".join(rng.choices(FILLER, k=8)) for _ in range(sentences)]
        pieces.insert(rng.randrange(sentences + 1), text)
        planted.append((". ".join(pieces) + ".", label))
    return planted


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def booked(root):
    return sum(float(row["est_cost_usd"]) for row in read_csv(root / "ledger" / "cost_ledger.csv"))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def new_run(root, run_id="run", **settings):
    """A run that is configured with these settings, and not drafted yet."""
    from rungway.jobs.run import Run

    return Run(root, run_id).configure(None, settings)


def shared(name):
    path = REPOSITORY.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{path} is not there")
    return path


def wait_for(condition, what, seconds=120):
    """Looks less often as time passes, since asking a server or listing processes takes CPU from what is awaited."""
    give_up_at = time.monotonic() + seconds
    pause = 0.05
    while not (result := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.1, 0.25)
    return result


def processes_with(variable, prefix):
    """The live processes whose environment marks them as started by this test."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable, "").startswith(str(prefix)):
                found.append(process)
    return found


def command_line(process):
    """Returns an empty list for a process that has gone since it was listed."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


def write_wheel(folder):
    """A package that greets when it is imported."""
    path = folder / "greeting-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("greeting.py", "print('hello from the wheel')")
        wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.dist-info/RECORD", "")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Project:
    """A folder in which commands are run as a user would run them. Whatever they leave running is killed on exit."""

    def __init__(self, root):
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.books = Books(root)
        self.env = {**os.environ, "STARTED_BY_TEST": str(root)}
        write_csv(root / "data.csv", labelled_rows(120))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()

    def configure(self, **settings):
        (self.root / "rungway.yaml").write_text(yaml.safe_dump(settings))
        return self

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return self.root / name

    def spend(self, amount):
        self.write("ledger/cost_ledger.csv", f"{HEADER}2026-03-02T09:15:00Z,earlier,{amount},,0,0,\n")

    def start(self, *arguments, program=(BIN / "rungway",), **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        options.setdefault("cwd", self.root)
        command = [*map(str, program), *map(str, arguments)]
        return forks.popen(command, env=self.env, text=True, start_new_session=True, **options)

    def run(self, *arguments, expect=0, **options):
        return self.finish(self.start(*arguments, **options), expect)

    def finish(self, process, expect=0):
        out, err = process.communicate(timeout=600)
        assert process.returncode == expect, f"exit {process.returncode}\n{out}\n{err}"
        assert "Traceback" not in (err or ""), err
        check_json_keys(process.args, out)
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def json(self, *arguments, expect=0):
        end_of_options = arguments.index("--") if "--" in arguments else len(arguments)
        done = self.run(*arguments[:end_of_options], "--json", *arguments[end_of_options:], expect=expect)
        return json.loads(done.stdout)

    def processes(self):
        return processes_with("STARTED_BY_TEST", self.root)

    def job_processes(self):
        of_any_job = processes_with("RUNGWAY_JOB_DIR", "/")
        return [process for process in self.processes() if process in of_any_job]

    def job_process(self, word):
        return next(process for process in self.job_processes() if word in " ".join(command_line(process)))

    def ledger_rows(self):
        return read_csv(self.books.csv)

    def run_folder(self):
        [folder] = (path for path in (self.root / "runs").iterdir() if path.is_dir())
        return folder


class Api:
    """A client of Prefect's REST API that shares no code with Prefect's own."""

    def __init__(self, url, password=None):
        self.url = url
        self.http = httpx.Client(
            base_url=url,
            auth=tuple(password.split(":")) if password else None,
            headers={"Content-Type": "application/json"},
            # The server drops a connection after an error or five idle seconds, which would reset its next request.
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
            timeout=60,
        )

    def get(self, path):
        return self._send("GET", path)

    def delete(self, path):
        self._send("DELETE", path)

    def patch(self, path, **body):
        self._send("PATCH", path, body)

    def post(self, path, **body):
        return self._send("POST", path, body)

    def _send(self, method, path, body=None):
        for _ in range(20):
            response = self.http.request(method, path, json=body)
            if response.status_code != 503:  # The server answers 503 while SQLite is busy.
                break
            time.sleep(0.5)
        response.raise_for_status()
        return response.json() if response.content else None

    def read(self, kind, **filters):
        return self.post(f"{kind}/filter", **filters)

    def flow_runs(self, project, flow):
        """A page holds 200 runs, so the newest are asked for. They are returned oldest first."""
        runs = self.read("flow_runs", flows={"name": {"any_": [flow]}}, sort="START_TIME_DESC")
        return [run for run in reversed(runs) if run["parameters"].get("project") == str(project.root)]

    def steps(self, flow_run, count):
        def recorded():
            tasks = self.read("task_runs", flow_runs={"id": {"any_": [flow_run["id"]]}})
            final = [task for task in tasks if task["state_type"] in ("COMPLETED", "FAILED")]
            if len(final) < count:
                return None
            return sorted(final, key=lambda task: task["start_time"])

        return wait_for(recorded, f"{count} task runs")


def is_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
    return False


def _start_shared_server():
    """This is Rungway's own server process, which makes concurrent writers wait where Prefect's would fail them."""
    from rungway.server.launching import EMBEDDED, PROMPT

    def start(home):
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            imports = "import socket; from rungway.server.api_process import serve"
            command = [sys.executable, "-c", f"{imports}; serve(socket.socket(fileno={listener.fileno()}))"]
            variables = {**PROMPT, **EMBEDDED, "PREFECT_HOME": str(home)}
            services.launch(command, home, variables, lambda: is_healthy(url), pass_fds=[listener.fileno()])
        with closing(sqlite3.connect(home / "prefect.db", timeout=60)) as database:
            database.execute("VACUUM INTO ?", [str(home / "unused.db")])
        return url, home / "unused.db"

    return services.once("prefect", start)


def shared_prefect_server():
    url, _ = _start_shared_server()
    return Api(url)


def give_migrated_database(home):
    """Migrating a new database is most of a Prefect server's first start."""
    _, unused_database = _start_shared_server()
    home.mkdir(exist_ok=True)
    shutil.copy(unused_database, home / "prefect.db")
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")


@contextmanager
def prefect_server(home):
    """Prefect's own server, for one test alone."""
    from rungway.server.launching import NO_TELEMETRY, PROMPT

    give_migrated_database(home)
    port = free_port()
    quick = {**PROMPT, "PREFECT_SERVER_UI_ENABLED": "false"}
    with (home / "server.log").open("w") as log:
        process = subprocess.Popen(
            [BIN / "prefect", "--no-prompt", "server", "start", "--host", "127.0.0.1", "--port", str(port)],
            env={**os.environ, **NO_TELEMETRY, **quick, "PREFECT_HOME": str(home)},
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )

    def healthy():
        assert process.poll() is None, (home / "server.log").read_text()
        return is_healthy(f"http://127.0.0.1:{port}/api")

    try:
        wait_for(healthy, "the Prefect server", 240)
        yield Api(f"http://127.0.0.1:{port}/api")
    finally:
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
        process.wait()


def git(root, *arguments):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "maintenance.auto=false"
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(["git", *identity, *arguments], cwd=root, env=environment, capture_output=True, check=True)


def unpack_commit(commit):
    """Returns a folder that holds the repository as it was at that commit."""
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", commit], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout has no commit {commit}")

    def unpack(folder):
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        return folder

    return services.once(commit, unpack)


@contextmanager
def no_file_larger_than(size):
    """The kernel fails this process's writes past that size, as on a full disk. Yields a way to make room."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, before)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
