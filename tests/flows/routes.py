"""The two ways of running the deployments: `rungway serve`, and a worker on a pool."""

import json
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil
from prefect.workers.process import ProcessWorker

from tests.support import BIN, Api, Project, prefect_server

PREFECT = (BIN / "prefect", "--no-prompt")
QUICK = {
    "PREFECT_WORKER_QUERY_SECONDS": "1",
    "PREFECT_WORKER_PREFETCH_SECONDS": "1",
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
}


class Route:
    def __init__(self, project, elsewhere):
        self.project, self.elsewhere, self.process = project, elsewhere, None
        self.log = project.root.parent / "route.log"

    def prefect(self, *arguments):
        return self.project.run(*arguments, program=PREFECT)

    def start_run(self, name, **parameters):
        deployment = self.api.get(f"deployments/name/{name}")
        return self.api.post(f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)["id"]

    def flow_run(self, flow_run_id):
        return self.api.get(f"flow_runs/{flow_run_id}")

    def watch(self, name, *parameters, expect=0):
        options = [word for parameter in parameters for word in ("-p", parameter)]
        arguments = "deployment", "run", name, *options, "--watch", "--watch-interval", "1"
        out, err = (process := self.project.start(*arguments, program=PREFECT)).communicate(timeout=300)
        assert process.returncode == expect, out + err + self.log.read_text()

    def kill(self):
        """With the flows that it runs, as when its host goes down. Their jobs are on other machines."""
        root = psutil.Process(self.process.pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()


class Worker(Route):
    def __init__(self, project, elsewhere, api):
        super().__init__(project, elsewhere)
        self.api, project.env["PREFECT_API_URL"] = api, api.url
        # Not `prefect work-pool create`, which makes the server ask GitHub for worker metadata.
        template = ProcessWorker.get_default_base_job_template()
        api.post("work_pools/", name="rungway", type="process", base_job_template=template)

    def deploy(self):
        path = self.project.run("serve", "--prefect-file").stdout.strip()
        self.prefect("deploy", "--all", "--prefect-file", path)

    def start(self):
        with self.log.open("a") as log:
            options = {"program": PREFECT, "cwd": self.elsewhere, "stdout": log, "stderr": subprocess.STDOUT}
            self.process = self.project.start("worker", "start", "--pool", "rungway", **options)


class Serve(Route):
    def start(self):
        self.project.env = {k: v for k, v in self.project.env.items() if not k.startswith("PREFECT_API_")}
        self.project.env["PREFECT_HOME"] = str(self.elsewhere)
        self.log = self.project.books.private() / "serve.log"
        self.process, text = self.project.start("serve", "--port", "0", "--json"), ""
        while not text.endswith("\n}\n"):
            text += (line := self.process.stdout.readline())
            assert line, self.process.stderr.read()
        self.facts = json.loads(text)
        self.api = Api(self.facts["api_url"], self.facts["password"])
        self.project.env.update(PREFECT_API_URL=self.api.url, PREFECT_API_AUTH_STRING=self.facts["password"])


@contextmanager
def running(kind, folder, **settings):
    """From a project full of names like ours."""
    (elsewhere := folder / "elsewhere").mkdir()
    with Project(folder / "project") as project, ExitStack() as stack:
        project.env.update(QUICK)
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
