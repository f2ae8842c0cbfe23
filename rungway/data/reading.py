"""From an address to its tables, be it a file, a folder or a dataset on the Hub."""

from pathlib import Path

from rungway.data import hub
from rungway.data.files import open_path
from rungway.data.source import Source
from rungway.data.table import ReadOptions


def open_source(address: str, options: ReadOptions) -> Source:
    if address.startswith(hub.PREFIX):
        return hub.open_dataset(address, options)
    return open_path(Path(address), options)
