"""Sends calls side by side, and hands back their replies."""

import queue
import threading
from typing import Any, Protocol

from rungway.teacher.hosts import Host
from rungway.teacher.replies import Reply, Unclear, Unreachable, reply_of

CONNECT_LIMIT_S = 15
PLAIN_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")
MASK = "***"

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
        threading.Thread(target=lambda: self._replies.put((number, self._call(body))), daemon=True).start()

    def receive(self, wait_s: float) -> tuple[int, Reply] | None:
        try:
            return self._replies.get(timeout=wait_s)
        except queue.Empty:
            return None

    def _set_headers(self, request: Any) -> None:
        """The client adds headers from OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like, whatever the host is."""
        if not self._host.has_openais_settings:
            for name in set(request.headers) - set(PLAIN_HEADERS):
                del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _call(self, body: Body) -> Reply:
        import httpx2
        import openai

        try:
            # The reply is taken as it comes, since many hosts' replies do not fit the client's own types.
            response = self._client.post("/chat/completions", body=body, cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            return self._reply_of(error.response, self._masked(error.response.text))
        except Exception as error:
            cause = error.__cause__ or error
            message = self._masked(f"{type(cause).__name__}: {cause}").rstrip(".: ")
            was_never_sent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            return Unreachable(message) if was_never_sent else Unclear(message)
        reply = self._reply_of(response, response.text)
        return self._reply_of(response, self._masked(response.text)) if isinstance(reply, Unclear) else reply

    def _reply_of(self, response: Any, text: str) -> Reply:
        return reply_of(response.status_code, dict(response.headers), text)

    def _masked(self, text: str) -> str:
        """A host may quote the key that it refuses."""
        return text.replace(self._key, MASK) if self._key else text
