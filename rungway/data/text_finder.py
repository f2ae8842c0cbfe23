"""Finds a saved model's texts in a new table."""

from collections.abc import Sequence
from dataclasses import dataclass

from rungway.data.columns import explaining_a_missing_header, find_inputs, holds_words, likely_text
from rungway.data.errors import DataError
from rungway.data.table import Failed, Table, as_text
from rungway.trainer.runtime.inputs import Inputs


@dataclass(frozen=True)
class TextFinder:
    """It looks in the columns that are asked for, else in those that it was trained on."""

    trained: Inputs
    text_columns: Sequence[str] = ()
    pair_column: str | None = None

    def columns(self, table: Table) -> list[int]:
        trained, asked = self.trained, self.text_columns
        if self.pair_column and trained.pair_column is None:
            raise DataError("This model was trained on single texts, so it has no use for --pair-column.")
        own = table.matching(trained.text_columns[:1])
        # In a file with no header, the text need not be where it was in the training file.
        moved = own and table.numbered and not holds_words(table, own[0]) and likely_text(table) is not None
        if not asked and (trained.columns[1:] or (own and not moved)):
            asked = trained.text_columns
        try:
            with explaining_a_missing_header(table, for_training=False):
                return find_inputs(table, asked, self.pair_column or trained.pair_column)[1]
        except DataError as error:
            if len(trained.columns) == 1:
                raise
            raise DataError(f"{error} The model was trained on {trained}.") from None

    def texts(self, part: Table, columns: list[int]) -> list[str | tuple[str, str] | None]:
        """None where a row has no text, or only half of a pair."""
        cells = ([("" if isinstance(row[at], Failed) else as_text(row[at])) for at in columns] for row in part.rows)
        texts = map(self.trained.compose, cells)
        return [text if all(map(str.strip, [text] if isinstance(text, str) else text)) else None for text in texts]
