"""The fields of a request, which hosts do not agree on, and how many tokens a request can take."""

import json
import math
import re
from dataclasses import dataclass, field
from functools import lru_cache

from rungway.teacher.hosts import OPENAI, OPENROUTER
from rungway.teacher.line import Body
from rungway.teacher.prompt import Message, Prompt
from rungway.teacher.replies import Usage

LIMITS = ("max_tokens", "max_completion_tokens")
"""A host may know only one, and ignore the other in silence. So both are sent until it complains."""
NO_SUCH_FIELD = re.compile(
    "unsupported|unknown|unrecogni[sz]ed|unexpected|extra|not (supported|permitted|allowed)|both|together",
    re.IGNORECASE,
)
OPTIONAL = {
    "provider": "requested parameters",
    "response_format": "response.?format|json.?schema|structured output",
    "temperature": "temperature",
    "service_tier": "service.?tier",
    "reasoning_effort": "reasoning.?effort",
}
"""Each field that a call can do without has the words by which a host complains of it."""
LEFT_OUT_AT_FIRST = {
    OPENAI: {"max_tokens", "provider"},
    OPENROUTER: {"max_completion_tokens", "service_tier"},  # with `provider`, it refuses what its providers lack
}
TEMPLATE_TOKENS = 256
"""A host's chat template may add these. The tokens around each message are fewer than the bytes of its JSON."""
BYTES_A_TOKEN = 4
LIKE_A_TOKEN = re.compile(r"[A-Za-z]{1,8}|[0-9]{1,3}|[\u0080-\u07ff]{1,3}|[^ ]")
TOKENS_AROUND_A_MESSAGE = 4
TOKENS_AROUND_A_NAME = 4


@dataclass
class RequestForm:
    """It learns what its host accepts, and lasts for one command."""

    model: str
    origin: str
    prompt: Prompt
    reasoning_tokens: int
    is_for_reasoning: bool = False
    left_out: set[str] = field(init=False)
    accepted: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.left_out = set(LEFT_OUT_AT_FIRST.get(self.origin, {"provider"}))

    @property
    def output_limit(self) -> int:
        return max(self.prompt.answer_tokens, self.reasoning_tokens if self.is_for_reasoning else 0)

    def body(self, messages: list[Message]) -> Body:
        fields: Body = {
            **dict.fromkeys(LIMITS, self.output_limit),
            "response_format": self.prompt.response_format,
            "temperature": 0,
            "service_tier": "default",  # a project's own default may cost more than the list price
            "provider": {"require_parameters": True},
        }
        if self.is_for_reasoning:
            fields["reasoning_effort"] = "low"
        sent = {name: value for name, value in fields.items() if name not in self.left_out}
        return {"model": self.model, "messages": messages, **sent}

    def note_answer(self, sent: Body) -> None:
        self.accepted.update(sent)

    def leave_out_what_is_named(self, complaint: str, sent: Body) -> bool:
        """Says whether another try may go better. A field that has worked stays, and so does one limit on the output.

        The complaint that a text is too long names a limit too, which is no reason to drop that.
        """
        patterns = {name: pattern for name, pattern in OPTIONAL.items() if name in sent}
        if all(name in sent for name in LIMITS) and NO_SUCH_FIELD.search(complaint):
            patterns |= {name: name for name in LIMITS}
        # A complaint names the field at fault first, and then perhaps the one to use in its place.
        groups = [f"(?P<{name}>{words})" for name, words in patterns.items() if name not in self.accepted]
        found = re.search("|".join(groups), complaint, re.IGNORECASE)
        if found is None or found.lastgroup is None:
            return False
        if found.lastgroup not in LIMITS or self.left_out.isdisjoint(LIMITS):
            self.left_out.add(found.lastgroup)
        return True

    def leave_out_all_that_is_optional(self) -> bool:
        """Says whether there was any."""
        had_any = not self.left_out.issuperset(OPTIONAL)
        self.left_out.update(OPTIONAL)
        return had_any

    def guess(self, messages: list[Message]) -> Usage:
        """Only OpenAI is known to bill for the schema."""
        texts = [message["content"] for message in messages]
        if self.origin == OPENAI:
            texts.append(json.dumps(self.prompt.response_format, ensure_ascii=False))
        tokens = sum(_likely_tokens(text) + TOKENS_AROUND_A_MESSAGE for text in texts)
        name_tokens = sum(map(_likely_tokens, self.prompt.classes)) / len(self.prompt.classes)
        return Usage(math.ceil(tokens), math.ceil(name_tokens + TOKENS_AROUND_A_NAME))


def most_input_tokens(body: Body) -> int:
    """A tokenizer makes at most one token of a byte."""
    return _size_of(json.dumps(body, ensure_ascii=False)) + TEMPLATE_TOKENS


@lru_cache(16)  # every call has the same list of classes
def _likely_tokens(text: str) -> float:
    """Tokenizers differ. Bytes alone give too few for lists and numbers, and words alone too few for rare words."""
    return (_size_of(text) / BYTES_A_TOKEN + len(LIKE_A_TOKEN.findall(text))) / 2


def _size_of(text: str) -> int:
    return len(text.encode(errors="replace"))
