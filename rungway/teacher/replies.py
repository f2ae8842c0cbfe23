"""What a host's reply means for the money, and for the next call.

The paid hosts' statuses and messages come from their documentation, and have not been checked against real replies.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from email.utils import parsedate_to_datetime
from itertools import groupby
from typing import Any

LONGEST_MESSAGE = 300
MASK = "***"
SHORTEST_QUOTATION, LONG_QUOTATION = 6, 24
"""These are in characters. Shorter texts are words that any complaint may have."""
OUT_OF_MONEY = re.compile(
    r"insufficient[ _](quota|balance|credit|fund)|(spend(ing)?|hard|api usage)[ _]limit|credit[ _]balance",
    re.IGNORECASE,
)
"""Hosts say this with a 400 or a 429, which otherwise mean a bad request and a short wait."""
MODERATED = re.compile("flagged|moderation", re.IGNORECASE)
OVERLOADED = 529


@dataclass(frozen=True)
class Usage:
    input: int
    output: int
    cache_reads: int = 0
    cache_writes: int = 0
    reasoning: int = 0
    service_tier: str | None = None
    charged_usd: Decimal | None = None
    """OpenRouter says what it has charged."""
    is_also_billed_upstream: bool = False
    """If so, that charge is only its fee for the use of the user's own key."""


@dataclass(frozen=True)
class Answered:
    content: str
    usage: Usage | None
    reached_the_limit: bool = False


@dataclass(frozen=True)
class Unclear:
    """The host may have done the work, and billed it."""

    message: str


@dataclass(frozen=True)
class Refused:
    """Nothing was billed."""

    message: str


@dataclass(frozen=True)
class Busy(Refused):
    wait_s: float | None = None


class Unreachable(Refused):
    pass


class BadRequest(Refused):
    """Either this text or a field of every request is at fault."""


class BadAccount(Refused):
    """The key, the balance, the model's name or the address is wrong, so every call would be refused."""


Reply = Answered | Unclear | Refused


def reply_of(status: int, headers: Mapping[str, str], text: str, private: Sequence[str] = ()) -> Reply:
    """The names of the `headers` are in lower case.

    A host may quote the key or the texts that it was sent, which are `private`. Those must neither reach a log, nor be
    taken for its own words.
    """
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    if 200 <= status < 300 and (answer := _answer_in(body)):
        return answer
    complaint = _masked(_complaint_in(body, text), private)
    message = f"{status}: {complaint[:LONGEST_MESSAGE]}".rstrip(".: ")
    if 200 <= status < 300:
        return Unclear(f"its reply is no chat completion, with the status {message}")
    wait_s = _wait_in(headers)
    if status >= 500 or status == 408:
        # A gateway also sends these when it has lost the reply of the server behind it.
        was_turned_away = status == OVERLOADED or (status == 503 and wait_s is not None)
        return Busy(message, wait_s) if was_turned_away else Unclear(message)
    if status == 403 and MODERATED.search(complaint):
        return BadRequest(message)
    if OUT_OF_MONEY.search(f"{complaint} {_at(body, 'error', 'code')} {_at(body, 'error', 'type')}"):
        return BadAccount(message)
    if status == 429:
        return Busy(message, wait_s)
    is_about_the_request = status in (400, 413, 422) or "requested parameters" in complaint
    return BadRequest(message) if is_about_the_request else BadAccount(message)


def _answer_in(body: Any) -> Answered | None:
    choices = _at(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if not isinstance(_at(choice, "message"), dict) or _at(choice, "finish_reason") == "error":
        return None
    content = _at(choice, "message", "content")
    if isinstance(content, list):
        content = "".join(text for part in content if isinstance(text := _at(part, "text"), str))
    reached_the_limit = _at(choice, "finish_reason") == "length"
    return Answered(content if isinstance(content, str) else "", _usage_in(body), reached_the_limit)


def _usage_in(body: Any) -> Usage | None:
    """Some hosts fill in zeros where they have not counted."""

    def count(*path: str) -> int:
        value = _at(body, "usage", *path)
        return value if type(value) is int and value > 0 else 0

    prompt = count("prompt_tokens")
    if not prompt or type(_at(body, "usage", "completion_tokens")) is not int:
        return None
    charged, tier = _at(body, "usage", "cost"), _at(body, "service_tier")
    return Usage(
        input=prompt,
        output=max(count("completion_tokens"), count("total_tokens") - prompt),  # only the total may have the reasoning
        cache_reads=count("prompt_tokens_details", "cached_tokens"),
        cache_writes=count("prompt_tokens_details", "cache_write_tokens"),
        reasoning=count("completion_tokens_details", "reasoning_tokens"),
        service_tier=tier if isinstance(tier, str) else None,
        charged_usd=Decimal(str(charged)) if type(charged) in (int, float) and 0 < charged < math.inf else None,
        is_also_billed_upstream=_at(body, "usage", "is_byok") is True,
    )


def _at(body: Any, *path: str) -> Any:
    for name in path:
        body = body.get(name) if isinstance(body, dict) else None
    return body


def _complaint_in(body: Any, text: str) -> str:
    """It begins with the field that is at fault, if the host names one. The rest of the body may repeat the request."""
    if body is None:
        return text
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(_at(error, "error"), dict):
        error = error["error"]
    said = next((value for name in ("message", "detail", "error") if (value := _at(error, name))), "")
    if isinstance(said, dict):
        said = said.get("detail", "")
    if isinstance(said, list):  # these are pydantic's findings
        return "; ".join(f"{_at(finding, 'loc')}: {_at(finding, 'msg')}" for finding in said)
    field = _at(error, "param")
    return f"{field}: {said}" if isinstance(field, str) and field not in str(said) else str(said)


def _masked(complaint: str, private: Sequence[str]) -> str:
    """A quotation may be cut short, so any long part of a private text is masked too."""
    complaint = " ".join(complaint.split())[: 10 * LONGEST_MESSAGE]
    texts = [" ".join(text.split()) for text in private]
    is_private = [False] * len(complaint)
    for text in (text for text in texts if len(text) >= SHORTEST_QUOTATION):
        length = min(len(text), LONG_QUOTATION)
        for start in range(len(complaint) - length + 1):
            if complaint[start : start + length] in text:
                is_private[start : start + length] = [True] * length
    parts = groupby(zip(complaint, is_private, strict=True), key=lambda marked: marked[1])
    return "".join(MASK if hidden else "".join(character for character, _ in part) for hidden, part in parts)


def _wait_in(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= float(headers[name]) < math.inf:
                return float(headers[name]) * unit_s
    with suppress(KeyError, ValueError, TypeError):  # both times are by the host's clock
        wait = parsedate_to_datetime(headers["retry-after"]) - parsedate_to_datetime(headers["date"])
        return max(wait.total_seconds(), 0)
    return None
