"""The ladder's last step: writes `result.json` for programs and `report.md` for people."""

import json
import re
from typing import Any

from intake.writing import write_text
from leasing.folders import RunFolder
from tasks.results import RESULT_FILE, summarise
from tasks.runs import FORMAT_VERSION, Training, find_run
from tasks.scoreboard import scoreboard
from tasks.step import step

REPORT_FILE = "report.md"


@step("report")
def report(folder: RunFolder, failed: str | None) -> None:
    record = find_run(folder)
    if record is None or record.training is None:  # preflight refused, and there is no run to report on
        return
    result = {"format_version": FORMAT_VERSION, **summarise(folder, record.training, failed), "report": REPORT_FILE}
    write_text(folder.path / REPORT_FILE, _markdown(result, record.training))
    write_text(folder.path / RESULT_FILE, json.dumps(result, indent=2) + "\n")


def _markdown(result: dict[str, Any], training: Training) -> str:
    header, *rows = scoreboard(result)
    table = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    facts = [
        f"Data: {training.experiment.data.train}, {training.rows:,} rows in {len(training.labels)} classes",
        f"Data SHA-256: {training.data_sha256}",
        *([f"Model: {training.model.name} at {training.model.revision}"] if training.model else []),
        f"Cells: {', '.join(f'{cell.name} ({cell.group})' if cell.group else cell.name for cell in training.cells)}",
        *training.notes,
    ]
    models = [f"[{rung['rung']}]({rung['model_dir']}/README.md)" for rung in result["rungs"] if rung["model_dir"]]
    lines = [
        f"# Run {result['run_id']}",
        "",
        f"**{result['verdict'] or 'No rung finished.'}**",
        "",
        *table,
        "",
        "Scores pool the test rows of all cells. Gain is over the rung below, on the same rows. The recommendation "
        "uses validation rows only.",
        "",
        *(f"- {_as_text(fact)}" for fact in facts),
        *([f"- Model cards: {', '.join(models)}"] if models else []),
    ]
    return "\n".join(lines) + "\n"


def _as_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|~$#])", r"\\\1", " ".join(text.split()))
