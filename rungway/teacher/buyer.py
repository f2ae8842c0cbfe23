"""Asks a teacher about rows: reserve, send, settle, and store the answer."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from itertools import count, islice

from rungway.errors import JobError
from rungway.failures import is_explained
from rungway.leasing.controller import Controller
from rungway.leasing.errors import Cancelled
from rungway.leasing.tab import Tab
from rungway.ledger.errors import BudgetError
from rungway.ledger.leases import Outcome
from rungway.ledger.money import usd
from rungway.providers.errors import AccountError
from rungway.spelling import option
from rungway.teacher.answer_store import AnswerStore, Bought
from rungway.teacher.hosts import Host
from rungway.teacher.line import Body, Line
from rungway.teacher.pace import Pace
from rungway.teacher.prices import Price
from rungway.teacher.prompt import Label, Message, without_thoughts
from rungway.teacher.replies import Answered, BadAccount, BadRequest, Busy, Reply, Unclear
from rungway.teacher.request_form import RequestForm, most_input_tokens

LOOK_EVERY_S = 0.2
GRACE = timedelta(seconds=10)
"""A cancelled command waits this long for its last answers. Prefect kills a cancelled flow after 30 seconds."""
RESERVED_FOR_EACH_AT_ONCE = 2
"""One reservation is for several calls, since in a team each takes a turn at the database.

A killed command books what it had reserved or sent at the bounds, which is up to three times `parallel` calls.
"""
MOST_UNCLEAR_TRIES = 3
MOST_IN_VAIN = 25
"""After so many texts in a row without a label, the rest of the cap would go the same way."""
MOST_REFUSED_AT_FIRST = 3
OVER_THE_LIMIT_BY = 16
"""A host may count a few tokens of its own beside the limit on the output."""


class NoLabelsError(JobError):
    pass


@dataclass(frozen=True)
class Ask:
    key: str
    messages: list[Message]
    examples: list[str] = field(default_factory=list)
    picked: str = ""


@dataclass(frozen=True)
class Call:
    ask: Ask
    body: Body
    output_limit: int
    bound: Decimal


class Buyer:
    """One thread does all of this, so the tab and the store need no locks. Only the `line` works side by side."""

    def __init__(
        self,
        controller: Controller,
        tab: Tab,
        store: AnswerStore,
        host: Host,
        line: Line,
        form: RequestForm,
        price: Price,
        parallel: int,
    ) -> None:
        self.given_up: dict[str, str] = {}
        """It says why each of these rows has no answer. A later command asks again."""
        self.unclear_calls = 0
        self._controller = controller
        self._tab = tab
        self._store = store
        self._host = host
        self._line = line
        self._form = form
        self._price = price
        self._pace = Pace(controller.clock, parallel)
        self._numbers = count()
        self._unasked: Iterator[Ask] = iter(())
        self._unreserved: deque[Ask] = deque()
        self._reserved: deque[Call] = deque()
        self._sent: dict[int, Call] = {}
        self._unclear_tries: Counter[str] = Counter()
        self._refused_in_a_row: list[Ask] = []
        self._unlabelled_in_a_row: list[str] = []

    @contextmanager
    def open(self) -> Iterator[None]:
        """Waits for any other command that is asking this teacher the same, and closes the tab on the way out."""
        outcome: Outcome = "cancelled"
        with self._store.held(self._controller):
            try:
                yield
                outcome = "completed"
            except Exception as error:
                if isinstance(error, NoLabelsError):  # the fault is the host's, so they are asked again once it works
                    self._store.forget(self._unlabelled_in_a_row)
                if is_explained(error) and not isinstance(error, Cancelled):
                    outcome = "failed"
                raise
            finally:
                self._tab.close(outcome)

    def buy(self, asks: Iterable[Ask], on_progress: Callable[[], None] = lambda: None) -> None:
        """Whatever stops it, the answers that are on their way are stored first."""
        self._unasked = (ask for ask in asks if ask.key not in self._store.answers)
        try:
            while self._sent or self._reserved or self._next_asks(1):
                if self._controller.cancelled():
                    raise Cancelled
                self._send_what_may_go()
                self._take_a_reply()
                on_progress()
        finally:
            self._release_the_unsent()
            self._unreserved.clear()
            self._await_the_sent()

    def _next_asks(self, most: int) -> list[Ask]:
        self._unreserved.extend(islice(self._unasked, max(most - len(self._unreserved), 0)))
        return list(islice(self._unreserved, most))

    def _send_what_may_go(self) -> None:
        while len(self._sent) < self._pace.at_once and not self._pace.is_paused:
            if not (self._reserved or self._reserve()):
                return
            number = next(self._numbers)
            self._sent[number] = self._reserved.popleft()
            self._line.send(number, self._sent[number].body)

    def _reserve(self) -> bool:
        calls = [self._call_for(ask) for ask in self._next_asks(RESERVED_FOR_EACH_AT_ONCE * self._pace.at_once)]
        granted = self._tab.reserve([call.bound for call in calls]) if calls else 0
        for call in calls[:granted]:
            self._unreserved.popleft()
            self._reserved.append(call)
        return bool(granted)

    def _call_for(self, ask: Ask) -> Call:
        body, limit = self._form.body(ask.messages), self._form.output_limit
        return Call(ask, body, limit, self._price.bound(most_input_tokens(body), limit + OVER_THE_LIMIT_BY))

    def _release_the_unsent(self) -> None:
        while self._reserved:
            call = self._reserved.pop()
            self._tab.release(call.bound)
            self._unreserved.appendleft(call.ask)

    def _await_the_sent(self) -> None:
        """Those that a cancellation leaves stay on the tab, which books them at their bounds."""
        clock = self._controller.clock
        give_up_at = None
        while self._sent and (give_up_at is None or clock.now() < give_up_at):
            if give_up_at is None and self._controller.cancelled():
                give_up_at = clock.now() + GRACE
            self._take_a_reply(is_stopping=True)

    def _take_a_reply(self, *, is_stopping: bool = False) -> None:
        """Only a reply can make room under a cap, or among the calls at once. So it waits for one while it can."""
        received = self._line.receive(LOOK_EVERY_S)
        while received is None and self._sent and not (is_stopping or self._pace.is_paused):
            if self._controller.cancelled():
                return
            received = self._line.receive(LOOK_EVERY_S)
        if received is None:
            return
        number, reply = received
        call = self._sent.pop(number)
        try:
            self._take(call, reply)
        except Exception:
            if not is_stopping:  # otherwise the error that began the stop says more
                raise

    def _take(self, call: Call, reply: Reply) -> None:
        if isinstance(reply, Answered):
            self._take_answer(call, reply)
            return
        if isinstance(reply, Unclear):
            self._tab.settle(call.bound, call.bound)
            self.unclear_calls += 1
            self._unclear_tries[call.ask.key] += 1
        else:
            self._tab.release(call.bound)
        if isinstance(reply, BadAccount):
            raise AccountError(f"{self._host.name} refuses the calls ({reply.message}). {self._advice_on_the_key()}")
        if isinstance(reply, BadRequest):
            self._take_bad_request(call, reply)
            return
        may_go_on = self._pace.slow_down(reply.wait_s) if isinstance(reply, Busy) else self._pace.note_failure()
        if not may_go_on:
            raise JobError(
                f"{self._host.name} gives no answers ({reply.message}). The same command continues from here."
            )
        if self._unclear_tries[call.ask.key] < MOST_UNCLEAR_TRIES:
            self._unreserved.appendleft(call.ask)
        else:
            self.given_up[call.ask.key] = reply.message

    def _take_bad_request(self, call: Call, reply: BadRequest) -> None:
        key = call.ask.key
        if self._form.leave_out_what_is_named(reply.message, call.body):
            self._ask_again_in_the_new_form(call.ask)
            return
        self.given_up[key] = reply.message
        if key in self._store.failed_before:  # this says nothing new of the host
            return
        self._store.note_failure(key)
        self._refused_in_a_row.append(call.ask)
        has_never_answered = not self._pace.has_been_answered
        if has_never_answered and len(self._refused_in_a_row) >= MOST_REFUSED_AT_FIRST:
            self._try_without_optional_fields()
        if len(self._refused_in_a_row) >= MOST_IN_VAIN:
            raise JobError(f"{self._host.name} refuses text after text ({reply.message}).")

    def _try_without_optional_fields(self) -> None:
        """The fault may be in some field that the host does not name, and not in the texts."""
        if self._form.leave_out_all_that_is_optional():
            while self._refused_in_a_row:
                ask = self._refused_in_a_row.pop()
                del self.given_up[ask.key]
                self._ask_again_in_the_new_form(ask)

    def _ask_again_in_the_new_form(self, ask: Ask) -> None:
        self._release_the_unsent()
        self._unreserved.appendleft(ask)

    def _take_answer(self, call: Call, reply: Answered) -> None:
        cost = self._price.cost(reply.usage) if reply.usage else call.bound
        self._tab.settle(call.bound, cost)
        self.unclear_calls += reply.usage is None
        self._pace.note_answer()
        self._form.note_answer(call.body)
        self._refused_in_a_row.clear()
        label = self._form.prompt.label_in(reply.content)
        ran_out = label is None and reply.reached_the_limit and self._may_have_been_reasoning(reply)
        if ran_out and call.output_limit < self._form.reasoning_tokens:
            self._make_room_for_reasoning()
            self._ask_again_in_the_new_form(call.ask)
        else:
            self._keep(call, reply, label, cost, ran_out)
            self._count_if_unlabelled(call.ask.key, label)
        self._check_the_bound(call, reply, cost)
        if len(self._unlabelled_in_a_row) >= MOST_IN_VAIN:
            cause = "runs out of teacher.max_output_tokens" if ran_out else "names none of the classes"
            raise NoLabelsError(f"{self._form.model} gave no label for {MOST_IN_VAIN} texts in a row. It {cause}.")

    def _count_if_unlabelled(self, key: str, label: Label | None) -> None:
        is_no_news = key in self._store.failed_before and self._store.has_a_label
        if label is None and not is_no_news:
            self._unlabelled_in_a_row.append(key)
        elif label is not None and len(self._unlabelled_in_a_row) < MOST_IN_VAIN:
            self._unlabelled_in_a_row.clear()

    def _may_have_been_reasoning(self, reply: Answered) -> bool:
        """Reasoning without tags looks like any other rambling, which needs no room once labels have come."""
        return not without_thoughts(reply.content) or not self._store.has_a_label

    def _keep(self, call: Call, reply: Answered, label: Label | None, cost: Decimal, ran_out: bool) -> None:
        ask = call.ask
        guess = self._price.cost(self._form.guess(ask.messages))
        bought = Bought(
            label=label,
            picked=ask.picked,
            examples=ask.examples,
            usd=float(cost if reply.usage else guess),
            booked_usd=float(cost),
            guessed_usd=float(guess),
            ran_out_at=call.output_limit if ran_out else None,
        )
        self._store.add(ask.key, bought)

    def _make_room_for_reasoning(self) -> None:
        if not self._form.is_for_reasoning:
            self._form.is_for_reasoning = True
            self._controller.warn(
                f"{self._form.model} seems to reason before it answers, so it gets up to {self._form.output_limit:,} "
                "tokens for each text. That may cost far more than was planned, though never more than the cap."
            )

    def _check_the_bound(self, call: Call, reply: Answered, cost: Decimal) -> None:
        if call.bound and reply.usage and reply.usage.output > call.output_limit + OVER_THE_LIMIT_BY:
            cause = f"ignores the limit on output: it wrote {reply.usage.output:,} tokens of {call.output_limit:,}"
            advice = "Use another host or model"
        elif cost > call.bound:
            cause = f"billed {usd(cost)} for a call whose bound was {usd(call.bound)}"
            advice = f"Check its price, and give that with {option('--teacher-price')}"
        else:
            return
        raise BudgetError(f"{self._host.name} {cause}. That is booked, and no more is bought. {advice}.")

    def _advice_on_the_key(self) -> str:
        return f"Check the account, the model's name, the address, and the key in {self._host.key_variable}."
