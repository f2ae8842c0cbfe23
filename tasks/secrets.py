"""Reads credentials from Prefect Secret blocks."""

from functools import cache
from typing import cast

from providers.errors import AccountError


@cache
def load_secret(name: str) -> str:
    """Read once for each process, so that a later outage of the API cannot keep a machine from being torn down."""
    from prefect.blocks.system import Secret

    try:
        block = cast("Secret[str]", Secret.load(name))
    except Exception as error:
        raise AccountError(f"The Prefect Secret block {name!r} could not be read ({type(error).__name__}).") from None
    return str(block.get())
