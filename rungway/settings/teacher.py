"""The `teacher:` section of the configuration."""

from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, field_validator, model_validator

from rungway.data.settings import OptionalText
from rungway.settings.about import TEACHER_FORMS, About
from rungway.settings.kinds import Positive, Section

TEACHER = "teacher"
"""This is the target of its calls in the ledger."""


class TeacherSettings(Section):
    model_config = ConfigDict(str_strip_whitespace=True)

    model: Annotated[
        OptionalText,
        About(
            "A language model to buy labels from. Your texts are sent to its host.",
            forms=TEACHER_FORMS,
            name="teacher",
            metavar="MODEL",
        ),
    ] = None
    url: Annotated[
        OptionalText,
        About(
            "The teacher's OpenAI-compatible API, as in http://localhost:8000/v1. Default: OpenAI's or Anthropic's.",
            forms=TEACHER_FORMS,
            name="teacher_url",
            metavar="URL",
        ),
    ] = None
    price: Annotated[
        OptionalText,
        About(
            "The teacher's dollars for a million tokens, in and out, as in 0.10,0.40. Default: its list price.",
            forms=TEACHER_FORMS,
            name="teacher_price",
            metavar="IN,OUT",
        ),
    ] = None
    key_block: Annotated[
        OptionalText, About("A Prefect Secret block with the key for that url, instead of an environment variable.")
    ] = None
    examples: Annotated[
        int, Field(ge=0, le=100), About("How many similar rows that a person has labelled are shown with each text.")
    ] = 10
    max_characters: Annotated[int, Field(ge=1), About("A longer text is cut here before it is sent.")] = 4000
    max_output_tokens: Annotated[
        int, Field(ge=1, le=100_000), About("The limit on the reply of a model that reasons before it answers.")
    ] = 2000
    parallel: Annotated[int, Field(ge=1, le=64), About("The most calls at once.")] = 8
    timeout_seconds: Annotated[Positive, About("A call that is silent for this long is booked at its bound.")] = 120

    @field_validator("url")
    @classmethod
    def _an_address_alone(cls, url: str | None) -> str | None:
        """The errors do not repeat the address, since it may hold a key."""
        if url is None:
            return None
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("has a login or a query, which would be stored. Put the key in the environment")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("should begin with https:// or http://, as in http://localhost:8000/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("price", mode="before")
    @classmethod
    def _two_amounts(cls, price: Any) -> Any:
        if price in (None, ""):
            return None
        parts = price if isinstance(price, list | tuple) else str(price).split(",")
        try:
            amounts = [Decimal(str(part).strip().removeprefix("$")) for part in parts]
        except InvalidOperation:
            amounts = []
        if len(amounts) != 2 or not all(amount.is_finite() and 0 <= amount < 10**9 for amount in amounts):
            raise ValueError("should be two amounts with a comma between them, as in 0.10,0.40, or 0,0 if it is free")
        return ",".join(f"{amount:f}" for amount in amounts)

    @model_validator(mode="after")
    def _a_key_has_its_host(self) -> Self:
        if self.key_block and not self.url:
            raise ValueError("key_block needs the url that its key is for, as in https://api.openai.com/v1")
        return self


def laid_over(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """A price is for one model at one host, and a key for one host. So neither passes on to another."""
    changed = {name for name in ("model", "url") if name in above and above[name] != below.get(name)}
    is_for_the_whole_host = below.get("url") and not below.get("model")
    outdated = set()
    if "url" in changed:
        outdated = {"price", "key_block"}
    elif "model" in changed and not is_for_the_whole_host:
        outdated = {"price"}
    return {name: value for name, value in below.items() if name not in outdated} | above
