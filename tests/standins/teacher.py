"""A chat host that keeps its own bill, and behaves as one of the real ones is documented to.

python -m tests.standins.teacher answers.csv strong

That replays a column of answers for the column `text`. It prints the flags that reach it, and its bill when it ends.
"""

import argparse
import csv
import json
import re
import signal
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

FIELDS = {"model", "messages", "max_tokens", "max_completion_tokens", "temperature", "response_format", "service_tier"}
PROSE = "I would rather not say. " * 400


@dataclass(frozen=True)
class Manner:
    limits: tuple = ("max_tokens", "max_completion_tokens")
    """It heeds these, and ignores the other."""
    heeds_the_schema: bool = True
    refuses: dict = field(default_factory=dict)
    """The status and message for each field that it does not take."""
    refuses_unknown_fields: bool = False
    reasoning_tokens: int = 0
    caches: bool = False
    has_tiers: bool = False
    markup: Decimal | None = None
    """It charges this many times the price, and says so in `usage.cost`."""
    busy: int = 429
    out_of_money: tuple = (429, {"message": "You exceeded your current quota.", "code": "insufficient_quota"})


NO_MAX_TOKENS = (
    400,
    "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
)
NO_TEMPERATURE = (400, "Unsupported value: 'temperature' does not support 0 with this model.")
MANNERS = {
    "openai": Manner(("max_completion_tokens",), refuses={"max_tokens": NO_MAX_TOKENS}, caches=True, has_tiers=True),
    "openai-reasoning": Manner(
        ("max_completion_tokens",),
        refuses={"max_tokens": NO_MAX_TOKENS, "temperature": NO_TEMPERATURE},
        reasoning_tokens=300,
    ),
    "anthropic": Manner(
        ("max_tokens",),
        heeds_the_schema=False,
        busy=529,
        out_of_money=(400, {"message": "You have reached your specified API usage limits."}),
    ),
    "openrouter": Manner(
        ("max_tokens",),
        heeds_the_schema=False,
        markup=Decimal("1.3"),
        out_of_money=(402, {"message": "This request requires more credits, or fewer max_tokens.", "code": 402}),
    ),
    "vllm": Manner(),
    "ollama": Manner(("max_tokens",)),
    "transformers": Manner(heeds_the_schema=False, refuses_unknown_fields=True),
}
BILLED_FAULTS = ("timeout", "lost", "no-usage", "zero-usage", "502", "html")
FREE_FAULTS = ("busy", "500")


class Response(NamedTuple):
    status: int
    body: object
    headers: tuple = ()
    fault: str | None = None


def word_pieces(text):
    return len(re.findall(r"\w{1,6}|[^\w\s]", text))


class Teacher:
    """`labels` has its answer for each text, and a text that it lacks gets prose. Prices are for a million tokens."""

    def __init__(self, labels, manner="vllm", price=(1, 4), key=None, count_tokens=word_pieces):
        self.labels, self.key, self.count_tokens = labels, key, count_tokens
        self.manner = MANNERS[manner] if isinstance(manner, str) else manner
        self.price_in, self.price_out = (Decimal(str(amount)) / 10**6 for amount in price)
        self.bill, self.credit = Decimal(0), Decimal("inf")
        self.billed = Counter()
        """How often each text was paid for."""
        self.requests, self.arrivals, self.paid_for = [], [], []
        self.faults = deque()
        """Each request takes the next. None is a call that goes well."""
        self.retry_after = "0"
        self._lock = threading.Lock()

    def respond(self, body, headers):
        with self._lock:
            self.requests.append((body, headers))
            self.arrivals.append(time.monotonic())
            if refusal := self._refusal(body, headers):
                return refusal
            fault = self.faults.popleft() if self.faults else None
            if fault == "busy":
                error = {"error": {"message": "Rate limit reached. See https://example.invalid/account/billing."}}
                return Response(self.manner.busy, error, (("Retry-After", self.retry_after),))
            if fault == "500":
                return Response(500, {"error": {"message": "The server had an error."}})
            return self._spoilt(self._complete(body), fault)

    @staticmethod
    def text_of(body):
        return body["messages"][-1]["content"].partition("\n")[2].rpartition("\n\n")[0].strip()

    def _refusal(self, body, headers):
        manner = self.manner
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            given = headers.get("authorization", "").removeprefix("Bearer ")
            return Response(
                401, {"error": {"message": f"Incorrect API key provided: {given}.", "code": "invalid_api_key"}}
            )
        for name, (status, message) in manner.refuses.items():
            if name in body:
                return Response(status, {"error": {"message": message}})
        if manner.refuses_unknown_fields and (unknown := body.keys() - FIELDS - {"reasoning_effort"}):
            return Response(422, {"detail": f"Unexpected fields in the request: {unknown}"})
        if self.bill >= self.credit:
            status, error = manner.out_of_money
            return Response(status, {"error": error})
        return None

    def _complete(self, body):
        manner, text = self.manner, self.text_of(body)
        content = self._content(self.labels.get(text), body)
        limit = min((body[name] for name in manner.limits if name in body), default=10**6)
        reasoning = min(manner.reasoning_tokens, limit)
        is_cut = reasoning + self.count_tokens(content) > limit
        output = min(reasoning + self.count_tokens(content), limit)
        if is_cut:
            content = content[: limit - reasoning]
        prompt = sum(self.count_tokens(message["content"]) + 3 for message in body["messages"]) + 3
        written = prompt if manner.caches and not self.billed else 0
        tier = body.get("service_tier", "priority") if manner.has_tiers else "default"
        cost = (prompt + written * Decimal("0.25")) * self.price_in + output * self.price_out
        cost *= (2 if tier == "priority" else 1) * (manner.markup or 1)
        self.bill += cost
        self.billed[text] += 1
        self.paid_for.append(body)
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": {"cached_tokens": 0, "cache_write_tokens": written},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
            **({"cost": float(cost)} if manner.markup else {}),
        }
        message = {"role": "assistant", "content": content}
        choice = {"index": 0, "message": message, "finish_reason": "length" if is_cut else "stop"}
        return {"object": "chat.completion", "choices": [choice], "usage": usage, "service_tier": tier}

    def _content(self, label, body):
        if label is None:
            return PROSE
        is_required = body.get("provider", {}).get("require_parameters")
        if "response_format" in body and (self.manner.heeds_the_schema or is_required):
            [name] = body["response_format"]["json_schema"]["schema"]["required"]
            return json.dumps({name: label})
        return label if isinstance(label, str) else json.dumps(label)

    def _spoilt(self, completion, fault):
        if fault == "no-usage":
            del completion["usage"]
        if fault == "zero-usage":
            completion["usage"] = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        if fault in ("502", "html"):
            return Response(502 if fault == "502" else 200, "<html>Bad gateway</html>")
        return Response(200, completion, fault=fault)


class TeacherServer(Teacher):
    """The fault `timeout` holds its call for as long as the server lives."""

    delay_s = 0

    def __enter__(self):
        self._closing = threading.Event()
        self.at_once = self.most_at_once = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler_for(self))
        self._server.socket.listen(128)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def hold(self, response):
        with self._lock:
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
        self._closing.wait(None if response.fault == "timeout" else self.delay_s)
        with self._lock:
            self.at_once -= 1


def _handler_for(teacher):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            try:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            except ValueError:  # its sender was killed
                self.close_connection = True
                return
            response = Response(404, {"error": {"message": "Not found"}})
            if self.path == "/v1/chat/completions":
                response = teacher.respond(body, {name.lower(): value for name, value in self.headers.items()})
            teacher.hold(response)
            if response.fault in ("timeout", "lost"):
                self.close_connection = True
                return
            is_json = not isinstance(response.body, str)
            content = (json.dumps(response.body) if is_json else response.body).encode()
            self.send_response(response.status)
            kind = ("Content-Type", "application/json" if is_json else "text/html")
            for name, value in (*response.headers, kind, ("Content-Length", len(content))):
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_):
            pass

    return Handler


def tokens_by(model):
    """Counts as a real model's tokenizer does."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(model)
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("answers", type=Path)
    parser.add_argument("column")
    parser.add_argument("--manner", choices=MANNERS, default="vllm")
    parser.add_argument("--tokenizer", help="a model on the Hub")
    asked = parser.parse_args()
    with asked.answers.open(newline="", encoding="utf-8") as file:
        labels = {row["text"].strip(): row[asked.column] for row in csv.DictReader(file) if row[asked.column]}
    count_tokens = tokens_by(asked.tokenizer) if asked.tokenizer else word_pieces
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TeacherServer(labels, asked.manner, count_tokens=count_tokens) as server:
        print(f"--teacher stand-in --teacher-url {server.url} --teacher-price 1,4", flush=True)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
        print(json.dumps({"bill_usd": float(server.bill), "calls": server.billed.total()}))


if __name__ == "__main__":
    main()
