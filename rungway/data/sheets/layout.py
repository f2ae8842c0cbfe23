"""The columns of a sheet. The data's own come first."""

from collections.abc import Collection

from rungway.data.table import column_key

LABEL = "label"
SUGGESTED = "suggested"
PICKED = "picked"
SOURCE = "source"
"""It is empty for a person's label, and otherwise names the model that gave it."""
OLD_LABEL = "old_label"
"""An audit fills this in, and `label` too. Only a `label` that differs from it is an answer."""
PRICE = "label_usd"
"""Only a label that was bought has this, so it also shows a row that the teacher's sheet picked."""
EXAMPLES = "example_keys"
"""It has the keys of the labelled rows that the teacher was shown with the text, separated by spaces.

If this column is deleted, those rows can score a model again, and the score is too high.
"""
ROW_KEY = "row_key"
COLUMNS = (LABEL, SUGGESTED, PICKED, SOURCE, OLD_LABEL, PRICE, EXAMPLES, ROW_KEY)

RANDOM, DIVERSE, UNSURE, SUSPECT = REASONS = ("random", "diverse", "unsure", "suspect")
"""These are the values of `picked`."""

USUAL_ROWS = 300

NO_LABEL = "none"
"""With several labels, this answer says that a text has none of them. An empty cell is no answer yet."""
CLASSES_TAB = "classes"
"""A workbook's drop-down comes from this hidden tab."""


def name_in_a_sheet(column: str, reserved: Collection[str] = COLUMNS) -> str:
    """Gives the name of one of the data's own columns."""
    return f"{column} (data)" if column_key(column) in reserved else column
