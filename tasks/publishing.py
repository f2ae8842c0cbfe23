"""Sends a run's events to Prefect, as logs, events and artifacts. All go in the background, so no outage delays us."""

import contextvars
import logging
import math
import queue
import re
import textwrap
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast
from uuid import UUID

from prefect import artifacts, get_run_logger
from prefect.context import FlowRunContext
from prefect.events import emit_event

from rungway.events import Event, Notice, Progress, announce
from rungway.jobs.events import LeaseStarted, Table, VerdictEntry
from rungway.leasing.events import Failover

PROGRESS_EVERY_S = 10
LONGEST_LOG_ENTRY = 20_000
DESCRIPTIONS = {
    "plan": "The offers, in order.",
    "failover": "The offers that were skipped.",
    "budget": "The budget at the gate.",
    "results": "The results.",
    "groups": "The shipped model on each held-out group.",
    "calls": "The calls that are planned.",
    "labels": "The labels that were bought.",
    "drift": "How the new texts compare with the training rows.",
}


def publish(event: Event, run_id: str, target: str = "") -> None:
    announce(event, target)
    with suppress(Exception):  # nothing about Prefect may come before teardown
        if event.alert:
            payload = {**event.model_dump(), "run_id": run_id}
            if target:
                payload["target"] = target
            emit_event(f"rungway.{event.alert}", {"prefect.resource.id": f"rungway.run.{run_id}"}, payload=payload)
        context = FlowRunContext.get()
        if context and context.flow_run:
            writer.write(context.flow_run.id, event, target)


class RunWriter:
    """Writes a flow run's log and artifacts. Artifacts go through a thread, since each call waits for the API."""

    def __init__(self) -> None:
        self._calls: queue.Queue[Callable[[], object]] = queue.Queue()
        threading.Thread(target=self._work, daemon=True).start()
        self._passed_over: dict[UUID, list[list[str]]] = {}
        self._bars: dict[UUID, UUID] = {}
        self._next_progress_at: dict[UUID, float] = {}

    def write(self, flow_run: UUID, event: Event, target: str) -> None:
        if isinstance(event, Progress):
            if event.done != event.total and time.monotonic() < self._next_progress_at.get(flow_run, -math.inf):
                return
            self._next_progress_at[flow_run] = time.monotonic() + PROGRESS_EVERY_S
            self._later(self._move_bar, flow_run, event, target)
        elif isinstance(event, Failover):
            self._passed_over.setdefault(flow_run, []).append([event.place, event.reason])
        elif isinstance(event, LeaseStarted | Table) and (rows := self._passed_over.pop(flow_run, None)):
            self._later(_create_table, Table(subject="failover", rows=[["Offer", "Why not"], *rows]), target)
        if isinstance(event, Table):
            self._later(_create_table, event, target)
        if line := str(event).rstrip()[-LONGEST_LOG_ENTRY:]:
            level = logging.WARNING if event.alert or isinstance(event, Notice) else logging.INFO
            get_run_logger().log(level, line)

    def flush(self, limit_s: float = 3) -> None:
        with self._calls.all_tasks_done:
            self._calls.all_tasks_done.wait_for(lambda: not self._calls.unfinished_tasks, limit_s)

    def _move_bar(self, flow_run: UUID, event: Progress, target: str) -> None:
        percent = 100 * event.done / event.total
        about = f"{target}: {_as_text(event.phase)}"
        if flow_run in self._bars:
            artifacts.update_progress_artifact(self._bars[flow_run], percent, about)
        else:
            self._bars[flow_run] = cast(
                UUID, artifacts.create_progress_artifact(percent, _key("progress", target), about)
            )

    def _later(self, call: Callable[..., object], *arguments: object) -> None:
        self._calls.put(partial(contextvars.copy_context().run, call, *arguments))

    def _work(self) -> None:
        while True:
            call = self._calls.get()
            with suppress(Exception):
                call()
            self._calls.task_done()


def _create_table(table: Table, target: str) -> None:
    header, *body = ([_as_text(cell) for cell in row] for row in table.rows)
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *body)]
    first, *paragraphs = map(_as_text, table.headline.split("\n"))
    if first:
        paragraphs.insert(0, first if table.verdict else f"**{first}**")
    text = "\n\n".join([*map(_as_markdown, table.verdict), *filter(None, paragraphs), "\n".join(lines)])
    artifacts.create_markdown_artifact(text, _key(table.subject, target), DESCRIPTIONS[table.subject])


def _as_markdown(entry: VerdictEntry) -> str:
    blocks = [f"### {entry.title}", *map(_as_text, entry.lines)]
    if entry.command:  # no text can end an indented block, as backticks would end a fenced one
        blocks.append(textwrap.indent(entry.command, "    "))
    return "\n\n".join(blocks)


def _key(subject: str, target: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{subject}-{target}".lower()).strip("-")


def _as_text(text: str) -> str:
    """Numeric references keep users' text from being read as Markdown, HTML or the edge of a cell."""
    return re.sub(r"[\\`*_\[\]<>&|~]|://", lambda found: f"&#{ord(found[0][0])};{found[0][1:]}", " ".join(text.split()))


writer = RunWriter()
