"""Tells whether a file may hold a credential: by its name, and a small one by its content, with detect-secrets."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

SECRET_NAMES = (
    ".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".npmrc", ".git-credentials", ".pgpass", ".modal.toml",
    ".ssh", ".aws", ".gnupg", ".kube", ".runpod", ".prefect", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
    "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "credentials.json", "client_secret*.json", "kaggle.json",
)  # fmt: skip
PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\n)+[A-Za-z0-9+/]{4}")
SMALL_BYTES = 64 << 10
LONGEST_LINE = 2000
# Entropy flags every checksum, and Artifactory's pattern many a word in capitals. An address is no credential, and
# `is_secret` has found the private keys.
UNUSED_DETECTORS = ("Base64HighEntropy", "HexHighEntropy", "Artifactory", "IPPublic", "PrivateKey", "BasicAuth")
# It has no detector for the tokens of Hugging Face, RunPod and Modal, or for a login saved as `token` or `auth`.
TOKENS = re.compile(r"\b(hf_[A-Za-z]{34}|rpa_[A-Za-z0-9]{40,}|as-[A-Za-z0-9]{22})\b")
SAVED_LOGIN = re.compile(r"""(token|auth)["']?\s*[:=]\s*["']?([\w./+=-]{20,})["']?\s*[,}]*\s*$""", re.IGNORECASE)
# Here `password: ...` is somebody's text, or the name of a variable.
DATA = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".md", ".rst", ".html")
VARIABLE = re.compile(r"(export )?[A-Z_]+=")
CODE = (".py", ".ipynb", ".js", ".ts", ".r", ".jl", ".go", ".java", ".c", ".cpp", ".cu", ".rs")


def has_secret_name(name: str) -> bool:
    return any(fnmatch(name.lower(), pattern) for pattern in SECRET_NAMES)


def is_secret(path: Path) -> bool:
    """Such a file is never uploaded."""
    if has_secret_name(path.name) or has_secret_name(Path(os.path.realpath(path)).name):
        return not (path / "pyvenv.cfg").exists() if path.is_dir() else True
    return bool(PRIVATE_KEY.search(_start_of(path, 8192)))


def credential_in(path: Path) -> int | None:
    """Gives the first line that seems to hold one. Nothing is sent anywhere to find out."""
    content = _start_of(path, SMALL_BYTES + 1)
    if len(content) > SMALL_BYTES or b"\0" in content:
        return None
    text, suffix = content.decode(errors="replace"), path.suffix.lower()
    by_shape, keywords = _detectors()
    # A search of the whole text is far quicker than one of each line, and nearly always finds nothing.
    patterns = [pattern for pattern in by_shape if pattern.search(text)]
    by_keyword = re.search("key|pass|pwd|secret|token|auth|://", text, re.IGNORECASE)
    for number, line in enumerate(text.splitlines() if patterns or by_keyword else (), 1):
        values = [found[found.lastindex or 0] or found[0] for each in patterns if (found := each.search(line))]
        if by_keyword and len(line) <= LONGEST_LINE and (suffix not in DATA or VARIABLE.match(line)):
            values += filter(_looks_random, keywords(line, suffix in CODE))
        if any(not _is_placeholder(value) for value in values):
            return number
    return None


@cache
def _detectors() -> tuple[list[re.Pattern[str]], Callable[[str, bool], Iterator[str]]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins import basic_auth, keyword

    kinds: list[Any] = list(get_mapping_from_secret_type_to_class().values())
    used = [kind() for kind in kinds if not kind.__name__.startswith(UNUSED_DETECTORS)]

    def keywords(line: str, is_code: bool) -> Iterator[str]:
        rules = keyword.QUOTES_REQUIRED_DENYLIST_REGEX_TO_GROUP if is_code else keyword.CONFIG_DENYLIST_REGEX_TO_GROUP
        yield from keyword.KeywordDetector().analyze_string(line, rules)
        yield from basic_auth.BasicAuthDetector().analyze_string(line)  # here, since examples say `user:password@`
        if not is_code and (found := SAVED_LOGIN.search(line)):
            yield found[2]

    return [TOKENS, *(pattern for each in used for pattern in getattr(each, "denylist", ()))], keywords


def _looks_random(value: str) -> bool:
    """A setting that merely mentions a secret has a word, a path or an expression for its value."""
    plain = re.search(r"[\s()\[\]]|^[./~]|://", value) or re.fullmatch(r"[A-Z_0-9]+_[A-Z_0-9]+|[a-z_.-]+(_\d+)?", value)
    return len(value) >= 8 and not plain and bool(re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", value))


def _is_placeholder(value: str) -> bool:
    from detect_secrets.filters import heuristic

    return bool(heuristic.is_templated_secret(value) or heuristic.is_prefixed_with_dollar_sign(value))


def _start_of(path: Path, size: int) -> bytes:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as file:
        return file.read(size)
