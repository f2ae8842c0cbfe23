"""The two ways of running the deployments: `rungway serve`, and a worker on a pool."""

import html
import json
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
from prefect.workers.process import ProcessWorker

from tests.support import BIN, Api, Project, give_migrated_database, prefect_server, wait_for

PREFECT = (BIN / "prefect", "--no-prompt")
QUICK = {
    "PREFECT_WORKER_QUERY_SECONDS": "1",
    "PREFECT_WORKER_PREFETCH_SECONDS": "1",
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
}
# What the UI's Schedule dialog sends for the fields that were left alone, and what its Pause sends. test_ui.py checks.
UNTOUCHED = {"cap_usd": None, "gpus": None}
PAUSE = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}


class Route:
    def __init__(self, project, elsewhere):
        self.project = project
        self.elsewhere = elsewhere
        self.process = None
        self.log = project.root.parent / "route.log"

    def prefect(self, *arguments):
        return self.project.run(*arguments, program=PREFECT)

    def deployment(self, name):
        return self.api.get(f"deployments/name/{name}")

    def edit(self, name, **parameters):
        deployment = self.deployment(name)
        self.api.patch(f"deployments/{deployment['id']}", parameters=deployment["parameters"] | parameters)

    def add_schedule(self, name, clock, **parameters):
        """Adds it as the UI does, which gives it no slug."""
        body = [{"parameters": UNTOUCHED | parameters, "active": True, "schedule": clock}]
        [added] = self.api._send("POST", f"deployments/{self.deployment(name)['id']}/schedules", body)
        return added

    def schedule(self, name, slug):
        [schedule] = (stored for stored in self.deployment(name)["schedules"] if stored["slug"] == slug)
        return schedule

    def edit_schedule(self, name, slug, parameters=None, **changes):
        """Edits it as the UI does, which sends the whole dialog."""
        stored = self.schedule(name, slug)
        body = {"active": stored["active"], "parameters": UNTOUCHED | stored["parameters"] | (parameters or {})}
        self.api.patch(f"deployments/{stored['deployment_id']}/schedules/{stored['id']}", **body | changes)

    def fire(self, schedule):
        """Brings forward the first run that the server's scheduler queues for it."""

        def queued():
            runs = self.api.read("flow_runs", deployments={"id": {"any_": [schedule["deployment_id"]]}})
            return [run["id"] for run in runs if (run["created_by"] or {}).get("id") == schedule["id"]]

        flow_run_id, *_ = wait_for(queued, "the scheduler")
        self.set_state(flow_run_id, {"type": "SCHEDULED"})
        return flow_run_id

    def set_state(self, flow_run_id, state):
        self.api.post(f"flow_runs/{flow_run_id}/set_state", state=state, force=True)

    def start_run(self, deployment, /, typed_name=None, **parameters):
        body = {"parameters": parameters} | ({"name": typed_name} if typed_name else {})
        return self.api.post(f"deployments/{self.deployment(deployment)['id']}/create_flow_run", **body)["id"]

    def artifacts(self, flow_run_id):
        found = self.api.read("artifacts", artifacts={"flow_run_id": {"any_": [flow_run_id]}})
        return {artifact["key"]: html.unescape(str(artifact["data"])) for artifact in found}

    def log_of(self, flow_run_id):
        """Waits for the engine's last line, since logs are sent in batches."""

        def whole():
            lines = self.api.read("logs", logs={"flow_run_id": {"any_": [flow_run_id]}}, sort="TIMESTAMP_DESC")
            ended = any("Finished in state" in line["message"] and not line["task_run_id"] for line in lines)
            return "\n".join(line["message"] for line in lines) if ended else None

        return wait_for(whole, "the end of the log")

    def flow_run(self, flow_run_id):
        return self.api.get(f"flow_runs/{flow_run_id}")

    def watch(self, name, *parameters, expect=0):
        options = [word for parameter in parameters for word in ("-p", parameter)]
        arguments = "deployment", "run", name, *options, "--watch", "--watch-interval", "1"
        process = self.project.start(*arguments, program=PREFECT)
        out, err = process.communicate(timeout=300)
        assert process.returncode == expect, out + err + self.log.read_text()

    def kill(self):
        """Kills it and the flows that it runs, as when its host goes down. Their jobs are on other machines."""
        root = psutil.Process(self.process.pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()


class Worker(Route):
    def __init__(self, project, elsewhere, api):
        super().__init__(project, elsewhere)
        self.api = api
        project.env["PREFECT_API_URL"] = api.url
        # Not `prefect work-pool create`, which makes the server ask GitHub for worker metadata.
        template = ProcessWorker.get_default_base_job_template()
        api.post("work_pools/", name="rungway", type="process", base_job_template=template)

    def deploy(self):
        path = self.project.run("serve", "--prefect-file").stdout.strip()
        return self.prefect("deploy", "--all", "--prefect-file", path)

    def start(self):
        with self.log.open("a") as log:
            options = {"program": PREFECT, "cwd": self.elsewhere, "stdout": log, "stderr": subprocess.STDOUT}
            self.process = self.project.start("worker", "start", "--pool", "rungway", **options)


def start_serving(project, *options):
    process = project.start("serve", "--port", "0", "--json", *options)
    text = ""
    while not text.endswith("\n}\n"):
        line = process.stdout.readline()
        assert line, process.stderr.read()
        text += line
    return process, json.loads(text)


class Serve(Route):
    def start(self):
        self.project.env = {k: v for k, v in self.project.env.items() if not k.startswith("PREFECT_API_")}
        self.project.env["PREFECT_HOME"] = str(self.elsewhere)
        self.log = self.project.books.private() / "serve.log"
        self.process, self.facts = start_serving(self.project)
        self.api = Api(self.facts["api_url"], self.facts["password"])
        self.project.env.update(PREFECT_API_URL=self.api.url, PREFECT_API_AUTH_STRING=self.facts["password"])


@contextmanager
def proxy(server, intercept):
    """Stands before the server. `intercept` takes a request's path, and may give the answer in the server's place."""

    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = intercept(self.path)
            if answer is None:
                answer = server.http.request(self.command, self.path.removeprefix("/api"), content=body)
            self.send_response(answer.status_code)
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PATCH = do_DELETE = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listening.server_port}/api"
        finally:
            listening.shutdown()


@contextmanager
def running(kind, folder, shortcuts=True, **settings):
    """Runs the deployments of a project whose own modules have names like ours.

    Without `shortcuts`, no process is a fork and the database is new, as at a user's first start.
    """
    elsewhere = folder / "elsewhere"
    elsewhere.mkdir()
    with Project(folder / "project") as project, ExitStack() as stack:
        project.env.update(QUICK)
        if shortcuts:
            give_migrated_database(elsewhere)
        else:
            project.env["TESTS_FORK"] = "0"
        project.configure(**settings)
        for name in ("flows/__init__.py", "tasks.py", "trainer.py"):
            project.write(name, "raise SystemExit('the user\\'s own module was imported')")
        if kind == "worker":
            route = Worker(project, elsewhere, stack.enter_context(prefect_server(elsewhere)))
            route.deploy()
        else:
            route = Serve(project, elsewhere)
        route.start()
        yield route
