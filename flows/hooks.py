"""What follows a crash or a cancellation. It may run in another process, with only the parameters to go on."""

from typing import Any

from prefect import Flow
from prefect.client.schemas.objects import FlowRun, State

from flows.setup import noted_run
from leasing.controller import Desk
from leasing.reap import reap, reap_and_book
from ledger.books import Books
from rungway_core.config.project import find_project
from rungway_core.runs.run import new_run_id
from tasks.publishing import publish
from tasks.secrets import load_secret


def run_id_of(flow_run: FlowRun) -> str:
    """Derived from the flow run unless it was given one, so that every retry and hook finds the same folder."""
    return str(flow_run.parameters.get("run_id") or new_run_id(flow_run.created, flow_run.id.hex[-6:]))


def desk_in_flow(project: str | None, run_id: str) -> Desk:
    books = Books(find_project(project).root)
    return Desk(books, notify=lambda event: publish({"run_id": run_id, **event}), load_secret=load_secret)


def reap_after(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A crash leaves a healthy job for `resume`. A cancellation means that the user wants it ended."""
    desk = desk_in_flow(flow_run.parameters.get("project"), run_id_of(flow_run))
    if not state.is_crashed():
        run_id = noted_run(desk.books.root, flow_run.id) or run_id_of(flow_run)
        reap(desk, now=True, only=lambda lease: lease.run_id == run_id)
    reap_and_book(desk)
