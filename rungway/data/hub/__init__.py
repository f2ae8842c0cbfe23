"""Hugging Face Hub datasets: `hf://OWNER/NAME[@REVISION][/CONFIG, FOLDER or FILE][#SPLIT]`."""

import re
from contextlib import suppress
from urllib.parse import unquote

from rungway.data.errors import DataError
from rungway.data.files import SUFFIXES
from rungway.data.hub.repository import PREFIX as PREFIX
from rungway.data.hub.repository import Repository
from rungway.data.hub.selection import Selection
from rungway.data.source import Source
from rungway.data.table import ReadOptions

ADDRESS = re.compile(r"hf://(?:datasets/)?([^/@#]+/[^/@#]+)(?:@([^/#]+))?(?:/([^#]*))?(?:#(.+))?")
# The Hub converts every public dataset, including those that only have a loading script, onto this branch.
CONVERTED = "refs/convert/parquet"


def open_dataset(address: str, options: ReadOptions) -> Source:
    match = ADDRESS.fullmatch(address)
    if match is None:
        raise DataError(f"{address}: a Hub dataset is written {PREFIX}OWNER/NAME, as in {PREFIX}mteb/banking77.")
    name, revision, path, split = match.groups("")
    repository = Repository(address, name, unquote(revision))
    selection = Selection(repository, path.strip("/"), options)
    # Packed files that neither the address nor the README names may be the raw material of a loading script.
    files_are_named = revision or selection.configs or (selection.path and selection.files)
    has_plain_tables = any(file.lower().endswith(SUFFIXES) for file in repository.tables)
    if not files_are_named and not has_plain_tables:
        with suppress(DataError):
            selection = Selection(Repository(address, name, CONVERTED), selection.path, options)
    return selection.source(split)
