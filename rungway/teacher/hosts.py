"""Where a teacher is, and which key may go there."""

import ipaddress
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from rungway.errors import ConfigError
from rungway.providers.errors import AccountError
from rungway.settings.teacher import TeacherSettings
from rungway.spelling import option

OPENAI = "https://api.openai.com"
ANTHROPIC = "https://api.anthropic.com"
OPENROUTER = "https://openrouter.ai"
USUAL_VARIABLES = {OPENAI: "OPENAI_API_KEY", ANTHROPIC: "ANTHROPIC_API_KEY", OPENROUTER: "OPENROUTER_API_KEY"}
OPENAIS_OWN_SETTING = "OPENAI_BASE_URL"
"""Whoever has set this keeps the key of that host in OPENAI_API_KEY, as OpenAI's own client expects."""


@dataclass(frozen=True)
class Host:
    url: str

    @property
    def name(self) -> str:
        return urlsplit(self.url).netloc.lower()

    @property
    def hostname(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def origin(self) -> str:
        return f"{urlsplit(self.url).scheme}://{self.name}"

    @property
    def is_this_machine(self) -> bool:
        try:
            return ipaddress.ip_address(self.hostname).is_loopback
        except ValueError:
            return self.hostname == "localhost"

    @property
    def has_openais_settings(self) -> bool:
        """Whether the variables that begin with OPENAI_ are meant for this host."""
        return self.origin == Host(os.environ.get(OPENAIS_OWN_SETTING) or OPENAI).origin

    @property
    def key_variable(self) -> str:
        """The name says which host the key is for, so that no change of address can send it elsewhere."""
        if self.has_openais_settings:
            return USUAL_VARIABLES[OPENAI]
        if self.origin in (ANTHROPIC, OPENROUTER):
            return USUAL_VARIABLES[self.origin]
        return "RUNGWAY_KEY_" + re.sub("[^A-Z0-9]", "_", self.hostname.upper())

    def key(self, block: str | None, load_secret: Callable[[str], str]) -> str | None:
        """Gives None for a host that may need none."""
        key = (load_secret(block) if block else os.environ.get(self.key_variable, "")).strip()
        if not key and self.origin in USUAL_VARIABLES:
            raise AccountError(f"{self.name} needs a key. Set {self.key_variable}.")
        if not re.fullmatch("[!-~]*", key):
            where = f"the Secret block {block!r}" if block else self.key_variable
            raise AccountError(f"The key in {where} has a space, or a character that no key has. Copy it again.")
        return key or None


def with_its_url(settings: TeacherSettings, maker: str | None) -> TeacherSettings:
    """A model's name tells its host only if its `maker` is known, since texts must never go to a guessed one."""
    if settings.url:
        return settings
    if maker == "anthropic":
        url = f"{ANTHROPIC}/v1"
    elif os.environ.get(OPENAIS_OWN_SETTING):
        url = os.environ[OPENAIS_OWN_SETTING]
    elif maker == "openai":
        url = f"{OPENAI}/v1"
    else:
        raise ConfigError(
            f"{settings.model} is not a model of OpenAI's or Anthropic's that Rungway knows. Name its host, as in "
            f"{option('--teacher-url', 'http://localhost:8000/v1')}."
        )
    try:
        return TeacherSettings.model_validate(settings.model_dump() | {"url": url})
    except ValueError:
        raise ConfigError(f"{OPENAIS_OWN_SETTING} is no plain address. Give {option('--teacher-url')}.") from None
