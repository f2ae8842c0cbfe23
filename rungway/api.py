"""The public Python API. `rungway` itself exports these names."""

import json
import subprocess
import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

StrPath = str | PathLike[str]


class RungwayError(Exception):
    def __init__(self, message: str, exit_code: int = 2, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        """As the command's."""
        self.result = result or {}
        """What there is of the command's JSON document, such as the rungs that finished."""


def run(
    data: StrPath | None = None,
    *,
    rungs: Sequence[str] | None = None,
    model: StrPath | None = None,
    provider: str | None = None,
    gpus: int | None = None,
    cap_usd: float | None = None,
    project: StrPath | None = None,
    config: StrPath | None = None,
    yes: bool = False,
) -> dict[str, Any]:
    """Trains the ladder, and gives the document of `rungway run --json`. A run that costs money needs `yes=True`."""
    listed = rungs if rungs is None or isinstance(rungs, str) else ",".join(rungs)
    flags = {
        "rungs": listed,
        "model": model,
        "provider": provider,
        "gpus": gpus,
        "cap": cap_usd,
        "project": project,
        "config": config,
    }
    return _command(["run", *["--yes"] * yes], flags, data)


def check_ledger(csv: StrPath | None = None, *, project: StrPath | None = None) -> dict[str, Any]:
    """Gives the document of `rungway ledger check --json`. Raises if the ledger is damaged or over its hard cap."""
    return _command(["ledger", "check"], {"project": project}, csv)


class Classifier:
    """A model that a rung left, from its folder."""

    def __init__(self, model_dir: StrPath) -> None:
        from trainer.errors import SetupError
        from trainer.inference import SavedModel

        try:
            saved = SavedModel.open(Path(model_dir))
            self._probabilities = saved.load()
        except SetupError as error:
            raise RungwayError(str(error)) from None
        self.labels = saved.labels

    def probabilities(self, texts: Sequence[str]) -> list[dict[str, float]]:
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise TypeError("pass a list of strings: not one string, and with no None or NaN among them")
        rows = self._probabilities(list(texts)).tolist() if len(texts) else []
        return [dict(zip(self.labels, row, strict=True)) for row in rows]

    def predict(self, texts: Sequence[str]) -> list[str]:
        return [max(row, key=row.__getitem__) for row in self.probabilities(texts)]


def _command(words: list[str], flags: dict[str, Any], argument: StrPath | None) -> dict[str, Any]:
    """Runs in a process of its own, which can hold back signals and set Prefect up without touching the caller's."""
    words = [*words, "--json", *(f"--{name}={value}" for name, value in flags.items() if value is not None)]
    command = [sys.executable, "-P", "-m", "rungway", *words, *([] if argument is None else ["--", argument])]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            output, _ = process.communicate()
        except BaseException:  # a notebook interrupts us alone, and the machine must still be torn down
            process.terminate()
            process.communicate()
            raise
    result: dict[str, Any] = json.loads(output or "{}")
    if process.returncode:
        message = result.get("error") or f"`rungway {words[0]}` exited with code {process.returncode}."
        raise RungwayError(message, process.returncode, result)
    return result
