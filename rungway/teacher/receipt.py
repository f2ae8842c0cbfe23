"""`labels.json`: what a run has bought, and what it has left."""

from collections.abc import Iterator
from typing import Self

from pydantic import BaseModel

from rungway.jobs.run import Run
from rungway.wording import counted

RECEIPT_FILE = "labels.json"


class Receipt(BaseModel):
    rows: int = 0
    """So many are in the sheet, with or without a label."""
    out: str | None = None
    """The sheet, as seen from the run's folder."""
    picked: dict[str, int] = {}
    rows_without_a_label: int = 0
    failed_rows: int = 0
    first_failure: str | None = None
    unasked_rows: int | None = None
    capped: bool = False
    unclear_calls: int = 0
    classes: list[str] = []

    @classmethod
    def of(cls, run: Run) -> Self:
        """A run that was killed before it wrote its sheet has an empty one."""
        return cls.model_validate(run.read_json(RECEIPT_FILE)) if (run.path / RECEIPT_FILE).exists() else cls()

    def save(self, run: Run) -> None:
        run.write_json(RECEIPT_FILE, self.model_dump(), indent=2)

    @property
    def labelled_rows(self) -> int:
        return self.rows - self.rows_without_a_label

    def remarks(self, how_to_buy_more: str | None) -> Iterator[str]:
        if self.capped and self.unasked_rows:
            advice = f" For more: {how_to_buy_more}." if how_to_buy_more else ""
            yield f"The cap left {counted(self.unasked_rows, 'text')} unlabelled.{advice}"
        if self.failed_rows:
            texts = counted(self.failed_rows, "text")
            yield f"The host gave no answer for {texts}, the first time with {self.first_failure}."
        if self.unclear_calls:
            calls = counted(self.unclear_calls, "call")
            yield f"The host did not say what {calls} cost, so the ledger has the most that they could."
