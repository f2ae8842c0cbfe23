"""The ladder's last step: writes `result.json` for programs and `report.html` for people."""

import json

from intake.writing import write_text
from leasing.folders import RunFolder
from ledger.settings import BudgetSettings
from rungway_core.reports.pages import REPORT_FILE, write_run_page
from rungway_core.runs.run import FORMAT_VERSION, find_run
from rungway_core.verdict.recommendation import RESULT_FILE, summarise
from rungway_core.verdict.scoreboard import scoreboard
from tasks.publishing import publish, step


@step("report")
def report(folder: RunFolder, budget: BudgetSettings, failed: str | None, reason: str | None = None) -> None:
    record = find_run(folder)
    if (
        record is None or record.training is None or record.kind != "ladder"
    ):  # preflight refused, and there is no run to report on
        return
    result = {
        "format_version": FORMAT_VERSION,
        **summarise(folder, record.training, failed, reason),
        "report": REPORT_FILE,
    }
    write_text(folder.path / RESULT_FILE, json.dumps(result, indent=2) + "\n")
    write_run_page(folder, result, budget)
    verdict = result["verdict"] or "No rung finished."
    publish({"event": "results", "run_id": folder.run_id, "rows": scoreboard(result), "about": verdict})
