"""The embedded Prefect server."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import httpx
import psutil
import pytest

from rungway.server.launching import bypass_proxies
from tests.support import free_port, wait_for


@pytest.fixture
def embedded(project, tmp_path_factory):
    project.env["PREFECT_HOME"] = str(tmp_path_factory.getbasetemp() / "embedded")
    return project


def embedded_server(controller):
    children = psutil.Process(controller.pid).children()
    return next(child for child in children if "rungway.server.api_process" in child.cmdline())


def query(project, sql):
    with closing(sqlite3.connect(f"{project.env['PREFECT_HOME']}/prefect.db")) as database:
        return database.execute(sql, [f"%{project.root}%"]).fetchall()


@pytest.mark.slow
def test_it_is_silent_loses_no_task_run_and_leaves_no_process(embedded):
    done = embedded.run("run", "data.csv", "--rungs", "classical-floor")
    assert not embedded.processes()
    said = {line.split()[0] for line in done.stderr.splitlines()}
    assert said - {"ship:"} == {"Data", "Rows", "Run", "classical-floor:"}  # a slow machine reports its progress
    assert "/ship (classical-floor)" in done.stdout
    sql = "select t.state_name from task_run t join flow_run f on f.id = t.flow_run_id where f.parameters like ?"
    assert query(embedded, sql) == [("Completed",)] * 12  # nine steps, the rung, shipping and the report


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_needs_a_password_and_goes_with_its_controller(embedded, number):
    controller = embedded.start("exec", "--", "sleep", "300")
    wait_for(embedded.job_processes, "the job", 240)
    server = embedded_server(controller)
    [(host, port)] = {connection.laddr for connection in server.net_connections() if connection.status == "LISTEN"}
    assert host == "127.0.0.1"
    assert httpx.post(f"http://{host}:{port}/api/flow_runs/filter", trust_env=False).status_code == 401
    assert server.environ()["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"
    os.killpg(controller.pid, number)
    embedded.finish(controller, expect=130 if number == signal.SIGINT else -number)
    wait_for(lambda: server not in embedded.processes(), "the server to go", 30)
    if number == signal.SIGINT:
        assert query(embedded, "select state_name from flow_run where parameters like ?") == [("Cancelled",)]


def test_a_refused_command_leaves_no_process_and_no_database(project, tmp_path):
    project.env["PREFECT_HOME"] = str(tmp_path / "prefect")
    project.run("run", "missing.csv", expect=2)
    assert not project.processes()
    assert not (tmp_path / "prefect/prefect.db").exists()


@pytest.mark.parametrize(("listed", "expected"), [("", "127.0.0.1"), ("*", "*"), ("a.example", "a.example,127.0.0.1")])
def test_loopback_joins_the_hosts_that_need_no_proxy_once(monkeypatch, listed, expected):
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("no_proxy", listed)
    bypass_proxies()
    bypass_proxies()
    assert os.environ["no_proxy"] == os.environ["NO_PROXY"] == expected


def test_a_configured_server_that_is_down_is_named(project):
    project.env["PREFECT_API_URL"] = f"http://127.0.0.1:{free_port()}/api"
    assert "unset PREFECT_API_URL" in project.run("exec", "--", "true", expect=2).stderr


@pytest.mark.slow
def test_a_job_that_outlives_the_api_still_ends_with_its_own_result(embedded):
    controller = embedded.start(
        "exec", "--json", "--", "sh", "-c", f"until [ -e {embedded.root}/go ]; do sleep 0.1; done"
    )
    wait_for(embedded.job_processes, "the job", 240)
    embedded_server(controller).kill()
    embedded.write("go", "")
    done = embedded.finish(controller)
    assert json.loads(done.stdout)["status"] == "completed"
    assert "stopped answering" in done.stderr
