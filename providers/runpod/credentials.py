"""Finds the user's RunPod key. It stays in this process: no record, log or pod ever holds it."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path

from providers.errors import AccountError
from providers.runpod.settings import RunPodSettings

PROFILE_FILE = "~/.runpod/config.toml"


def find_key(settings: RunPodSettings, load_secret: Callable[[str], str]) -> str:
    key = os.environ.get("RUNPOD_API_KEY") or (settings.key_block and load_secret(settings.key_block))
    key = (key or _saved_key(settings.profile) or "").strip()
    if not key:
        raise AccountError(
            "No RunPod key was found. Set RUNPOD_API_KEY, name a Prefect Secret block in compute.key_block, "
            f"or save it in {PROFILE_FILE} with `runpod config`."
        )
    if not (key.isascii() and key.isprintable()):  # the HTTP client's own error would quote it
        raise AccountError("The RunPod key holds a line break or another stray character. Copy it again.")
    return key


def _saved_key(profile: str) -> str | None:
    """The `runpod` package keeps a table for each profile; runpodctl keeps one key at the top of the same file."""
    try:
        saved = tomllib.loads(Path(PROFILE_FILE).expanduser().read_text("utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise AccountError(f"{PROFILE_FILE} cannot be read as TOML.") from None
    section = saved.get(profile)
    key = section.get("api_key") if isinstance(section, dict) else saved.get("apikey") if profile == "default" else None
    return key if isinstance(key, str) else None
