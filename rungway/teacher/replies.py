"""What a host's reply means for the money, and for the next call."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any

LONGEST_MESSAGE = 300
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


def reply_of(status: int, headers: Mapping[str, str], text: str) -> Reply:
    """The names of the `headers` are in lower case."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    if 200 <= status < 300:
        return _answer_in(body)
    message = f"{status}: {_message_in(body, text)}"
    wait_s = _wait_in(headers)
    if status >= 500 or status == 408:
        # A gateway also sends these when it has lost the reply of the server behind it.
        was_turned_away = status == OVERLOADED or (status == 503 and wait_s is not None)
        return Busy(message, wait_s) if was_turned_away else Unclear(message)
    if OUT_OF_MONEY.search(text):
        return BadAccount(message)
    if status == 429:
        return Busy(message, wait_s)
    is_about_the_request = (
        status in (400, 413, 422) or (status == 403 and MODERATED.search(text)) or "requested parameters" in text
    )
    return BadRequest(message) if is_about_the_request else BadAccount(message)


def _answer_in(body: Any) -> Answered | Unclear:
    choices = _at(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if not isinstance(_at(choice, "message"), dict) or _at(choice, "finish_reason") == "error":
        return Unclear(f"its reply is no chat completion: {_message_in(body, '')}".rstrip(": "))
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


def _message_in(body: Any, text: str) -> str:
    """An error's `param` names the field that is at fault, where its message may not."""
    message = _at(body, "error", "message")
    if not isinstance(message, str):
        message = text
    elif isinstance(field := _at(body, "error", "param"), str) and field not in message:
        message = f"{field}: {message}"
    return " ".join(message.split())[:LONGEST_MESSAGE].rstrip(".")


def _wait_in(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= float(headers[name]) < math.inf:
                return float(headers[name]) * unit_s
    with suppress(KeyError, ValueError, TypeError):  # both times are by the host's clock
        wait = parsedate_to_datetime(headers["retry-after"]) - parsedate_to_datetime(headers["date"])
        return max(wait.total_seconds(), 0)
    return None
