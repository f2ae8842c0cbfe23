"""What makes two rows the same text."""

import hashlib

from rungway.files import without_guard
from rungway.trainer.runtime.inputs import NFC, in_form

KEY_BYTES = 8


def text_key(text: str, pair: str | None = None) -> str:
    """Texts that differ only in case, spacing, Unicode form or a spreadsheet's guard have one key.

    So do pairs of such texts, in either order. Models store hashes of the keys, so those of other texts must stay.
    """
    key = " ".join(in_form(without_guard(text), NFC).casefold().split())
    return key if pair is None else "\n".join(sorted([key, text_key(pair)]))


def row_key(text: str, pair: str | None = None) -> str:
    """Names a row in a sheet, wherever the row moves in its file. Users' sheets hold these, so they must stay.

    A pair's label may depend on its order, and so does this. The letter keeps a spreadsheet from seeing a number.
    """
    key = text_key(text) if pair is None else f"{text_key(text)}\n{text_key(pair)}"
    return "r" + hashlib.blake2b(key.encode(errors="replace"), digest_size=KEY_BYTES).hexdigest()
