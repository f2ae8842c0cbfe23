"""A model's classifier.json: how it is written, and how it is upgraded and checked on opening."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from . import versions
from .errors import SetupError
from .model_files import MODEL_FILE, checksums_of
from .replacing import whole
from .rungs.table import RUNGS
from .runtime.inputs import NFC
from .runtime.model_spec import (
    FIRST,
    MAX,
    MEAN,
    MULTI_LABEL,
    PASSAGE_WORDS,
    SCORES,
    SHIP,
    THRESHOLD_KEYS,
    Abstention,
    ModelSpec,
    Pooling,
    with_task_and_inputs,
)
from .spec import ACTIVATIONS, POOLING_MODES

PART_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
"""It names a folder in the model and in its exports, so it can be no path."""

About = dict[str, Any]
"""The file as it was read, before anything is known of it."""


def write_spec(folder: Path, spec: ModelSpec) -> None:
    """Comes after the model's other files, since it holds their checksums."""
    about = {versions.KEY: versions.MODEL, **spec.to_json()}
    content = about | {"checksums": checksums_of(folder, about)}
    with whole(folder / MODEL_FILE) as draft:
        draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_spec(folder: Path) -> ModelSpec:
    """Gives the file of any release in today's form."""
    path = folder / MODEL_FILE
    try:
        about: About = json.loads(path.read_bytes())
        version = versions.version_of(about, versions.MODEL, folder)
        if not isinstance(about.get("rung"), str):
            raise ValueError("it names no rung")
        if about["rung"] not in (*RUNGS, SHIP):
            raise versions.NewerVersionError(f"{folder} has a rung from a newer Rungway. Upgrade to load it.")
        if version == 1:
            about = _from_version_1(about)
        check_spec(about)
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Copy the model again.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is damaged: {error}. Copy the model again.") from None
    return ModelSpec.from_json(about)


def _from_version_1(about: About) -> About:
    """Version 1 has no checksums, scores or windows, and its terms and neighbours may come from single rows."""
    rule = about.get("rule")
    abstains = isinstance(rule, dict) and bool(rule.get("abstention"))
    has_terms = about["rung"] != SHIP and not RUNGS[about["rung"]].has_encoder
    return with_task_and_inputs(about) | {"holds_single_rows": abstains or has_terms, "checksums": None}


def check_spec(about: About) -> None:
    """A value of the wrong shape would otherwise give a wrong answer, or an error that names nothing."""

    def require(key: str, is_right: Callable[[Any], object], what: str) -> None:
        if not is_right(about.get(key)):
            raise ValueError(f"its `{key}` must be {what}")

    require("labels", _are_labels, "a list of different texts")
    labels = about["labels"]

    def is_for_each_label(value: Any) -> bool:
        return _is_list_of(value, _is_number) and len(value) == len(labels)

    def are_divisors(value: Any) -> bool:
        return is_for_each_label(value) and min(value) > 0

    for_each_label = f"a finite number for each of its {len(labels)} labels"
    require("inputs", _are_inputs, "its text_columns, pair_column and separator, and NFC as any normal_form")
    require("task", lambda value: _is_text(value) and value in THRESHOLD_KEYS, " or ".join(THRESHOLD_KEYS))
    if about["task"] == MULTI_LABEL:
        require("thresholds", is_for_each_label, for_each_label)
    else:
        require("thresholds", lambda value: value is None, "absent from a model that gives one label")
    if about["task"] == SCORES:
        require("scale", lambda value: _is_scale(value) and len(labels) == 1, "the range and spread of its one score")
        require("margins", lambda value: value is None or _is_list_of(value, _is_margin), "scores with their margins")
    else:
        require("scale", lambda value: value is None, "absent from a model that gives labels")
    require("checksums", lambda value: value is None or isinstance(value, dict), "a SHA-256 for each file")
    if about["rung"] == SHIP:
        require("parts", _are_parts, "a list of parts, each with a plain name as its folder, and a finite weight")
        require("bias", is_for_each_label, for_each_label)
        require("divisors", lambda value: value is None or are_divisors(value), f"{for_each_label}, above 0")
        require("rule", lambda value: value is None or _is_rule(value, about), "its labels' cutoffs, or an abstention")
        require("asked", lambda value: isinstance(value, dict) or not about.get("rule"), "the bounds of its rule")
        require("longer_texts", lambda value: value is None or _is_windowing(value, labels), "a way to read windows")
        require(
            "known_words",
            lambda value: _is_count(value) or (value, about.get("longer_texts")) == (None, None),
            "a number of words",
        )
        return
    for key in ("parts", "bias", "divisors", "rule"):
        require(key, lambda value: value is None, "absent from a rung's own model")
    if RUNGS[about["rung"]].has_encoder:
        require("model", lambda value: _has_fields(value, name=_is_text, revision=_is_text), "a name and a revision")
        require("max_length", lambda value: _is_count(value) and value > 0, "a number of tokens")
        require("pooling", lambda value: value is None or _is_pooling(value), "a way to pool that Rungway knows")
        require("windowing", lambda value: value is None or _is_windowing(value, labels), "a way to read windows")
    else:
        require("model", lambda value: value is None, "absent from a model without an encoder")


def _are_labels(value: Any) -> bool:
    return _is_list_of(value, _is_text) and 0 < len(value) == len(set(value))


def _are_inputs(value: Any) -> bool:
    return isinstance(value, dict) and _has_fields(
        {"normal_form": None} | value,
        text_columns=lambda columns: _is_list_of(columns, _is_text) and len(columns) > 0,
        pair_column=lambda column: column is None or _is_text(column),
        separator=_is_text,
        normal_form=lambda form: form in (None, NFC),
    )


def _is_windowing(value: Any, labels: list[str]) -> bool:
    return _has_fields(
        value,
        combine=lambda way: way in (FIRST, MEAN, MAX),
        watched=lambda label: label is None or label in labels,
        words=lambda words: _is_count(words) and words >= PASSAGE_WORDS,
        is_learnt=lambda flag: isinstance(flag, bool),
    )


def _is_scale(value: Any) -> bool:
    numbers = dict.fromkeys(("lowest", "highest", "centre", "spread"), _is_number)
    return _has_fields(value, is_whole=lambda flag: isinstance(flag, bool), **numbers) and value["spread"] > 0


def _is_margin(value: Any) -> bool:
    return _is_list_of(value, _is_number) and len(value) == 2 and value[1] >= 0


def _are_parts(value: Any) -> bool:
    def is_part(part: Any) -> bool:
        is_named = isinstance(part, dict) and _is_text(part.get("folder")) and PART_NAME.fullmatch(part["folder"])
        return bool(is_named) and _is_number(part.get("weight"))

    return _is_list_of(value, is_part) and 0 < len(value) == len({part["folder"] for part in value})


def _is_rule(value: Any, about: About) -> bool:
    def are_cutoffs(cutoffs: Any) -> bool:
        if not isinstance(cutoffs, dict):
            return False
        return all(label in about["labels"] and _is_number(cutoff) for label, cutoff in cutoffs.items())

    def is_abstention(abstention: Any) -> bool:
        numbers = {field.name: _is_number for field in fields(Abstention) if field.name != "part"}
        folders = [part["folder"] for part in about["parts"]]
        return _has_fields(abstention, part=lambda part: part in folders, **numbers) and abstention["near"] > 0

    return _has_fields(value, cutoffs=are_cutoffs) or _has_fields(value, abstention=is_abstention)


def _is_pooling(value: Any) -> bool:
    """A layer's name is looked up in torch.nn, so only those that we write may pass."""
    return isinstance(value, dict) and _has_fields(
        asdict(Pooling()) | value,
        modes=lambda modes: _is_list_of(modes, lambda mode: mode in POOLING_MODES) and len(modes) > 0,
        prompt=_is_text,
        prompt_tokens=_is_count,
        lower_case=lambda flag: isinstance(flag, bool),
        layers=lambda layers: _is_list_of(layers, lambda layer: layer in ("Normalize", *ACTIVATIONS)),
    )


def _has_fields(value: Any, **checks: Callable[[Any], object]) -> bool:
    if not isinstance(value, dict) or value.keys() != checks.keys():
        return False
    return all(is_right(value[key]) for key, is_right in checks.items())


def _is_list_of(value: Any, is_right: Callable[[Any], object]) -> bool:
    return isinstance(value, list) and all(map(is_right, value))


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
