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
# detect-secrets does not know the tokens of Hugging Face, RunPod and Modal, or a login saved as `token` or `auth`.
TOKENS = re.compile(r"\b(hf_[A-Za-z]{34}|rpa_[A-Za-z0-9]{40,}|as-[A-Za-z0-9]{22})\b")
SAVED_LOGIN = re.compile(r"""(token|auth)["']?\s*[:=]\s*["']?([\w./+=-]{20,})["']?\s*[,}]*\s*$""", re.IGNORECASE)
# In these files, `password: ...` is somebody's text, or the name of a variable.
DATA = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".md", ".rst", ".html")
VARIABLE = re.compile(r"(export )?[A-Z_]+=")
CODE = (".py", ".ipynb", ".js", ".ts", ".r", ".jl", ".go", ".java", ".c", ".cpp", ".cu", ".rs")


def has_secret_name(name: str) -> bool:
    return any(fnmatch(name.lower(), pattern) for pattern in SECRET_NAMES)


def is_secret(path: Path) -> bool:
    """Such a file is never uploaded."""
    if has_secret_name(path.name) or has_secret_name(Path(os.path.realpath(path)).name):
        is_virtual_environment = path.is_dir() and (path / "pyvenv.cfg").exists()  # one is often called .env
        return not is_virtual_environment
    return bool(PRIVATE_KEY.search(_start_of(path, 8192)))


def credential_in(path: Path) -> int | None:
    """Gives the first line that seems to hold one. Nothing is sent anywhere to find out."""
    content = _start_of(path, SMALL_BYTES + 1)
    if len(content) > SMALL_BYTES or b"\0" in content:
        return None
    text = content.decode(errors="replace")
    suffix = path.suffix.lower()
    shapes, values_after_keywords = _detectors()
    # A search of the whole text is far quicker than one of each line, and nearly always finds nothing.
    shapes_present = [shape for shape in shapes if shape.search(text)]
    has_keyword = re.search("key|pass|pwd|secret|token|auth|://", text, re.IGNORECASE)
    if not (shapes_present or has_keyword):
        return None
    for number, line in enumerate(text.splitlines(), 1):
        matches = filter(None, (shape.search(line) for shape in shapes_present))
        values = [match[match.lastindex or 0] or match[0] for match in matches]
        may_be_a_setting = suffix not in DATA or VARIABLE.match(line)
        if has_keyword and may_be_a_setting and len(line) <= LONGEST_LINE:
            values += filter(_looks_random, values_after_keywords(line, suffix in CODE))
        if any(not _is_placeholder(value) for value in values):
            return number
    return None


@cache
def _detectors() -> tuple[list[re.Pattern[str]], Callable[[str, bool], Iterator[str]]]:
    """Gives the patterns of known kinds of key, and a function that finds the values after words like `password`."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins import basic_auth, keyword

    kinds: list[Any] = list(get_mapping_from_secret_type_to_class().values())
    used = [kind() for kind in kinds if not kind.__name__.startswith(UNUSED_DETECTORS)]

    def keywords(line: str, is_code: bool) -> Iterator[str]:
        rules = keyword.QUOTES_REQUIRED_DENYLIST_REGEX_TO_GROUP if is_code else keyword.CONFIG_DENYLIST_REGEX_TO_GROUP
        yield from keyword.KeywordDetector().analyze_string(line, rules)
        # Examples say `user:password@`, so these too count only if they look random.
        yield from basic_auth.BasicAuthDetector().analyze_string(line)
        if not is_code and (found := SAVED_LOGIN.search(line)):
            yield found[2]

    return [TOKENS, *(pattern for detector in used for pattern in getattr(detector, "denylist", ()))], keywords


def _looks_random(value: str) -> bool:
    """A setting that merely mentions a secret has a word, a path or an expression for its value."""
    is_path_or_expression = re.search(r"[\s()\[\]]|^[./~]|://", value)
    is_name = re.fullmatch(r"[A-Z_0-9]+_[A-Z_0-9]+|[a-z_.-]+(_\d+)?", value)
    if len(value) < 8 or is_path_or_expression or is_name:
        return False
    return bool(re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", value))


def _is_placeholder(value: str) -> bool:
    from detect_secrets.filters import heuristic

    return bool(heuristic.is_templated_secret(value) or heuristic.is_prefixed_with_dollar_sign(value))


def _start_of(path: Path, size: int) -> bytes:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as file:
        return file.read(size)
