"""A chat host in simulated time, and what `label --teacher` does about money, without Prefect."""

import json
import sqlite3
from collections import deque
from contextlib import closing, suppress
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from rungway.data.rows import Row
from rungway.leasing.reap import reap
from rungway.leasing.tab import Tab
from rungway.ledger.leases import Calls
from rungway.ledger.rollup import roll_up
from rungway.settings.teacher import TeacherSettings
from rungway.teacher import hosts
from rungway.teacher.answer_store import AnswerStore
from rungway.teacher.buyer import Ask, Buyer
from rungway.teacher.prices import price_of
from rungway.teacher.prompt import Prompt
from rungway.teacher.replies import Unclear, reply_of
from rungway.teacher.request_form import RequestForm
from tests.standins.teacher import BILLED_FAULTS, FREE_FAULTS, MANNERS, Teacher

PRICE = 20, 20
LABELS = {f"text number {number}": ("odd", "even")[number % 2] for number in range(120)}
PROMPT = Prompt({"odd": "", "even": ""}, multi_label=False, max_characters=100)
SHARE_OF_HISTORIES = 0.4
TIMEOUT_S = 20


class Charge(NamedTuple):
    when: datetime
    """It is by the caller's clock, as the month of a budget is."""
    run_id: str
    usd: Decimal


class Host(Teacher):
    def __init__(self, scheduler, rng):
        super().__init__(LABELS, rng.choice(list(MANNERS)), PRICE)
        self.scheduler, self.rng = scheduler, rng
        self.is_used = rng.random() < SHARE_OF_HISTORIES
        self.fault_rate = rng.choice([0, 0.05, 0.3])
        self.retry_after = "3"
        self.charges, self.bought_again = [], []

    def commands(self, times):
        """Gives the time, run and texts of each. They overlap with each other, and with the machines' commands."""
        rng = self.rng
        for _ in range(rng.randint(1, 3) * self.is_used):
            yield (
                rng.choice(times) + rng.uniform(0, 5),
                rng.choice("abc"),
                rng.sample(list(LABELS), rng.randint(5, 100)),
            )


class Order(NamedTuple):
    host: Host
    request: object
    texts: list


class Line:
    """A call that is on its way is billed even if its sender dies."""

    def __init__(self, order, clock, store):
        self.host, self.run_id, self.clock, self.store = order.host, order.request.run_id, clock, store
        self.replies = deque()

    def send(self, number, body):
        self.clock.act()
        if self._is_stored(self.host.text_of(body)):
            self.host.bought_again.append(self.host.text_of(body))
        self.host.scheduler.after(self.host.rng.uniform(0, 1), lambda: self._arrive(number, body))

    def receive(self, wait_s):
        if not self.replies:
            self.clock.sleep(wait_s)
        return self.replies.popleft() if self.replies else None

    def _is_stored(self, text):
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{self.store.path}?mode=ro", uri=True)) as stored:
            return stored.execute("SELECT 1 FROM answers WHERE row_key = ?", [text]).fetchone()
        return False

    def _arrive(self, number, body):
        host = self.host
        host.faults.clear()
        if host.rng.random() < host.fault_rate:
            host.faults.append(host.rng.choice([*BILLED_FAULTS, *FREE_FAULTS]))
        before = host.bill
        response = host.respond(body, {})
        if host.bill > before:
            host.charges.append(Charge(self.clock.now(), self.run_id, host.bill - before))
        headers = {name.lower(): value for name, value in response.headers}
        reply = reply_of(response.status, headers, json.dumps(response.body))
        if response.fault in ("timeout", "lost"):
            reply = Unclear(response.fault)
        delay_s = TIMEOUT_S if response.fault == "timeout" else host.rng.uniform(0.5, 8)
        host.scheduler.after(delay_s, lambda: self.replies.append((number, reply)))


def label(controller, cloud, order):
    request, host = order.request, hosts.Host("http://localhost/v1")
    reap(controller, only=lambda lease: lease.calls is not None)
    # Two classes of questions, so that some commands wait for each other and some spend side by side.
    store = AnswerStore(controller.books, f"question-{len(order.texts) % 2}", reasoning_tokens=400)
    tab = Tab(controller, request.budget, request.run_id, "teacher", Calls(host=host.name, model="stand-in"))
    form = RequestForm("stand-in", host.origin, PROMPT, reasoning_tokens=400)
    price = price_of(TeacherSettings(price=PRICE))
    buyer = Buyer(controller, tab, store, host, Line(order, controller.clock, store), form, price, parallel=4)
    try:
        with buyer.open():
            buyer.buy(Ask(text, PROMPT.messages(Row(text, None, None, ""), [])) for text in order.texts)
    finally:
        roll_up(controller.books, controller.clock.now())
