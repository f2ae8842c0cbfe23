"""Sends calls side by side, and hands back their replies.

Every host is called through OpenAI's chat completions. Batch APIs and vendors' own protocols are not supported.
"""

import queue
import threading
import time
from typing import Any, Protocol

from rungway.teacher.hosts import Host
from rungway.teacher.prompt import texts_in
from rungway.teacher.replies import Reply, Unclear, Unreachable, reply_of

CONNECT_LIMIT_S = 15
PLAIN_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")

Body = dict[str, Any]


class Line(Protocol):
    def send(self, number: int, body: Body) -> None:
        """Returns at once."""

    def receive(self, wait_s: float) -> tuple[int, Reply] | None:
        """Gives a call's number with its reply, or None if none has come in that time."""


class ChatLine:
    def __init__(self, host: Host, key: str | None, timeout_s: float) -> None:
        import openai  # it takes a second, which a plan should not wait for

        self._host = host
        self._key = key
        self._timeout_s = timeout_s
        self._deadlines: dict[int, float] = {}
        self._replies: queue.Queue[tuple[int, Reply]] = queue.Queue()
        # A redirect would take the texts to a host that the user has not named. So would a proxy, from this machine.
        http_client = openai.DefaultHttpxClient(
            follow_redirects=False, trust_env=not host.is_this_machine, event_hooks={"request": [self._set_headers]}
        )
        self._client = openai.OpenAI(
            api_key=key or "none",
            base_url=host.url,
            max_retries=0,  # each retry could be billed, and would have no reservation
            timeout=openai.Timeout(timeout_s, connect=min(timeout_s, CONNECT_LIMIT_S)),
            http_client=http_client,
        )

    def send(self, number: int, body: Body) -> None:
        """Its thread is a daemon, so that a call which hangs cannot keep a cancelled command alive."""
        self._deadlines[number] = time.monotonic() + self._timeout_s + CONNECT_LIMIT_S
        threading.Thread(target=lambda: self._replies.put((number, self._reply_to(body))), daemon=True).start()

    def receive(self, wait_s: float) -> tuple[int, Reply] | None:
        """The client's own time-out is for each read, which a host that sends blanks while it works never meets."""
        try:
            number, reply = self._replies.get(timeout=wait_s)
        except queue.Empty:
            overdue = [number for number, deadline in self._deadlines.items() if deadline < time.monotonic()]
            if not overdue:
                return None
            number, reply = overdue[0], Unclear("it did not finish its reply in time")
        was_given_up = self._deadlines.pop(number, None) is None
        return None if was_given_up else (number, reply)

    def _set_headers(self, request: Any) -> None:
        """The client adds headers from OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like, whatever the host is."""
        if not self._host.has_openais_settings:
            for name in set(request.headers) - set(PLAIN_HEADERS):
                del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _reply_to(self, body: Body) -> Reply:
        """It never raises, since the buyer waits for a reply to each call."""
        import httpx2

        try:
            response = self._post(body)
            private = [self._key or "", *texts_in(body["messages"])]
            return reply_of(response.status_code, dict(response.headers), response.text, private)
        except Exception as error:
            cause = error.__cause__ or error
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                return Unreachable(f"{type(cause).__name__}: {cause}".rstrip(".: "))
            return Unclear(type(cause).__name__)

    def _post(self, body: Body) -> Any:
        """The reply is taken as it comes, since many hosts' replies do not fit the client's own types."""
        import httpx2
        import openai

        try:
            return self._client.post("/chat/completions", body=body, cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            return error.response
