"""Turns a run's events into Prefect artifacts, in a thread, since each call would block while the API is away."""

import contextvars
import queue
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast
from uuid import UUID

from prefect import artifacts
from prefect.context import FlowRunContext

from leasing.controller import Event

PROGRESS_EVERY_S = 5
TABLES = {
    "plan": "The offers, in order.",
    "failover": "The offers that were passed over.",
    "budget": "The budget at the gate.",
    "results": "The results.",
}


class Board:
    def __init__(self) -> None:
        self._calls: queue.Queue[Callable[[], object]] = queue.Queue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._starting = threading.Lock()
        self._passed_over: dict[UUID, list[list[str]]] = {}
        self._bars: dict[UUID, UUID] = {}
        self._moved_at: dict[UUID, float] = {}

    def show(self, event: Event) -> None:
        context, kind = FlowRunContext.get(), event["event"]
        if context is None or context.flow_run is None:
            return
        run = context.flow_run.id
        if kind == "failover" and not event.get("from_job"):
            self._passed_over.setdefault(run, []).append([event["place"], event["reason"]])
        elif kind in ("lease_started", "budget") and (rows := self._passed_over.pop(run, None)):
            self._later(partial(_table, "failover", event, [["Offer", "Why not"], *rows]))
        if kind in TABLES and "rows" in event and not event.get("from_job"):
            self._later(partial(_table, kind, event, event["rows"]))
        elif kind == "progress" and event.get("total"):
            finished = event["done"] == event["total"]
            if finished or time.monotonic() - self._moved_at.get(run, 0) >= PROGRESS_EVERY_S:
                self._moved_at[run] = time.monotonic()
                self._later(partial(self._move_bar, run, event))

    def flush(self, limit_s: float = 3) -> None:
        with self._calls.all_tasks_done:
            self._calls.all_tasks_done.wait_for(lambda: not self._calls.unfinished_tasks, limit_s)

    def _move_bar(self, run: UUID, event: Event) -> None:
        percent, about = 100 * event["done"] / event["total"], f"{event['target']}: {_as_text(event['phase'])}"
        if run in self._bars:
            artifacts.update_progress_artifact(self._bars[run], percent, about)
        else:
            self._bars[run] = cast(UUID, artifacts.create_progress_artifact(percent, _key("progress", event), about))

    def _later(self, call: Callable[[], object]) -> None:
        self._calls.put(partial(contextvars.copy_context().run, call))
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def _work(self) -> None:
        while True:
            call = self._calls.get()
            with suppress(Exception):
                call()
            self._calls.task_done()


def _table(kind: str, event: Event, rows: list[list[str]]) -> None:
    header, *body = ([_as_text(cell) for cell in row] for row in rows)
    table = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *body)]
    lead = [f"**{_as_text(event['about'])}**", ""] if event.get("about") else []
    artifacts.create_markdown_artifact("\n".join([*lead, *table]), _key(kind, event), TABLES[kind])


def _key(kind: str, event: Event) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{kind}-{event.get('target', '')}".lower()).strip("-")


def _as_text(text: Any) -> str:
    """Numeric references keep users' text from being read as Markdown, HTML or the edge of a cell."""
    return re.sub(
        r"[\\`*_\[\]<>&|~]|://", lambda found: f"&#{ord(found[0][0])};{found[0][1:]}", " ".join(str(text).split())
    )


board = Board()
