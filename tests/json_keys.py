"""Checks each JSON document that a test's command prints against docs/json_keys.yaml, the source of the reference."""

import json
from pathlib import Path

import yaml

TABLE = yaml.safe_load((Path(__file__).parent.parent / "docs" / "json_keys.yaml").read_text(encoding="utf-8"))
OF_ANY_FAILURE = {"error", "exit_code"}


def keys_of(entry):
    inherited = keys_of(TABLE["shapes"][entry["_shape"]]) if "_shape" in entry else {}
    return inherited | {key: value for key, value in entry.items() if not key.startswith("_")}


def undocumented(value, entry, prefix=""):
    """A key that the table describes only in words may hold anything."""
    if isinstance(entry, str):
        return set()
    if isinstance(value, list):
        return {key for member in value for key in undocumented(member, entry, prefix)}
    if not isinstance(value, dict):
        return set()
    found, known = set(), keys_of(entry)
    for key, inner in value.items():
        if key in known:
            found |= undocumented(inner, known[key], f"{prefix}{key}.")
        else:
            found.add(prefix + key)
    return found


def check_json_keys(command_line, printed):
    program, *words = map(str, command_line)
    if Path(program).name != "rungway" or "--json" not in words or not (printed or "").startswith("{"):
        return
    command = " ".join(words[:2]) if words[0] == "ledger" else words[0]
    entries = [entry for entry in TABLE["documents"].values() if command in entry["_commands"]]
    document = json.loads(printed)
    missing = min((undocumented(document, entry) - OF_ANY_FAILURE for entry in entries), key=len)
    assert not missing, f"`rungway {command} --json` prints {sorted(missing)}. Add them to docs/json_keys.yaml."
