"""The desk that commands use outside a flow."""

from pathlib import Path

from leasing.controller import Desk
from ledger.books import Books


def desk_for(project: Path) -> Desk:
    return Desk(Books(project), load_secret=_load_secret)


def _load_secret(name: str) -> str:
    """Prefect is started only if a key is in a block and nowhere else."""
    from providers.errors import AccountError
    from rungway.prefect_server.embedded import prefect_api
    from rungway_core.errors import ConfigError, JobError
    from tasks.secrets import load_secret

    try:
        with prefect_api():
            return load_secret(name)
    except (ConfigError, JobError) as error:
        raise AccountError(f"The Prefect Secret block {name!r} could not be read. {error}") from None
