"""Finds a saved model's texts in a new table."""

from collections.abc import Sequence
from dataclasses import dataclass

from rungway.data.columns import explaining_a_missing_header, find_inputs, holds_words, likely_text
from rungway.data.errors import DataError
from rungway.data.table import Failed, Table, as_text
from rungway.spelling import option
from rungway.trainer.runtime.inputs import Inputs


@dataclass(frozen=True)
class TextFinder:
    """Looks in the columns that are asked for, or else in those that the model was trained on."""

    trained: Inputs
    text_columns: Sequence[str] = ()
    pair_column: str | None = None

    def columns(self, table: Table) -> list[int]:
        trained = self.trained
        if self.pair_column and trained.pair_column is None:
            raise DataError(f"This model was trained on single texts, so it has no use for {option('--pair-column')}.")
        text_columns = self.text_columns or self._trained_text_columns(table)
        try:
            with explaining_a_missing_header(table, for_training=False):
                _, columns = find_inputs(table, text_columns, self.pair_column or trained.pair_column)
        except DataError as error:
            if len(trained.columns) == 1:
                raise
            raise DataError(f"{error} The model was trained on {trained}.") from None
        return columns

    def texts(self, part: Table, columns: list[int]) -> list[str | tuple[str, str] | None]:
        """Gives None where a row has no text, or only half of a pair."""
        return [self._text_of([row[column] for column in columns]) for row in part.rows]

    def _trained_text_columns(self, table: Table) -> Sequence[str]:
        """Gives none if the table does not have its one text where the training file did, so that it is looked for."""
        names = self.trained.text_columns
        if len(self.trained.columns) > 1:
            return names
        found = table.matching(names)
        if not found:
            return ()
        # In a file with no header, a column of the same number may hold something else.
        has_moved = table.numbered and not holds_words(table, found[0]) and likely_text(table) is not None
        return () if has_moved else names

    def _text_of(self, cells: list[object]) -> str | tuple[str, str] | None:
        text = self.trained.compose(["" if isinstance(cell, Failed) else as_text(cell) for cell in cells])
        halves = [text] if isinstance(text, str) else text
        return text if all(half.strip() for half in halves) else None
