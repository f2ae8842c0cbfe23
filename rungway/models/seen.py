"""Recognises the rows that a saved model has learned from, so that `evaluate` can leave them out.

A plain hash of each row would let anyone who has the model test a guessed text. So the hashes are keyed, and the key
stays in the state folder of the user who shipped the model.
"""

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_state_path

from rungway.data.dataset import families_in
from rungway.data.rows import Row
from rungway.events import warn
from rungway.files import replacing
from rungway.models.rows import RowsOfModel, fingerprints

SEEN_FILE = "seen.npz"
UNKEYED_FILE = "seen.npy"
"""A model of version 1 has this file instead, which holds the `fingerprints` themselves."""


def write_seen(folder: Path, seen: Any) -> None:
    """Takes the rows' `fingerprints`."""
    name, key = secrets.token_bytes(16), secrets.token_bytes(32)
    try:
        _key_file(name).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with replacing(_key_file(name)) as scratch:
            scratch.write_bytes(key)
    except OSError as error:
        warn(f"`rungway evaluate` cannot leave out this model's training rows, since their key was not saved: {error}.")
        return
    np.savez(folder / SEEN_FILE, key_name=np.frombuffer(name, np.uint8), rows=np.unique(_keyed(seen, key)))


def were_seen(folder: Path, rows: list[Row], rows_of_model: RowsOfModel) -> Any:
    """Marks the rows that the model learned from or was tuned on. Gives None if that cannot be known here."""
    with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), np.load(folder / SEEN_FILE) as stored:
        key = _key_file(stored["key_name"].tobytes()).read_bytes()
        return np.isin(_keyed(fingerprints(rows), key), stored["rows"])
    with suppress(OSError, ValueError, EOFError):
        return np.isin(fingerprints(rows), np.load(folder / UNKEYED_FILE))
    stored_rows = rows_of_model(folder)
    if stored_rows is None:
        return None
    return np.isin(fingerprints(rows), fingerprints(stored_rows.seen))


def resemble_seen(rows: list[Row], seen: list[Row]) -> Any:
    """Marks the copies and near copies of the `seen` rows. Hashes could find only the copies."""
    of_the_seen, of_the_rows = np.split(families_in([*seen, *rows]), [len(seen)])
    return np.isin(of_the_rows, of_the_seen)


def _key_file(name: bytes) -> Path:
    return user_state_path("rungway") / "model-keys" / name.hex()


def _keyed(unkeyed: Any, key: bytes) -> Any:
    digests = (hashlib.blake2b(plain.tobytes(), key=key, digest_size=8).digest() for plain in unkeyed)
    return np.frombuffer(b"".join(digests), dtype="<u8")
