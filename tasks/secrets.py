"""Reads credentials from Prefect Secret blocks."""

from functools import cache

from providers.errors import AccountError


@cache
def load_secret(name: str) -> str:
    """Read once for each process, so that a later outage of the API cannot keep a machine from being torn down."""
    from prefect.blocks.system import Secret

    try:
        block = Secret[str].load(name, _sync=True)  # type: ignore[call-arg]
    except Exception as error:
        raise AccountError(f"The Prefect Secret block {name!r} could not be read ({type(error).__name__}).") from None
    return str(block.get())  # type: ignore[union-attr]
