"""Tells the user how many windows their long texts take."""

from collections.abc import Iterator

from rungway.data.dataset import Dataset
from rungway.models.encoders import USUAL_WINDOW, token_counts
from rungway.spelling import option
from rungway.trainer.long_texts import FEWEST_LONG_ROWS, ways_to_compare
from rungway.trainer.recipe import Recipe
from rungway.trainer.runtime.model_spec import AUTO, FIRST, Windowing
from rungway.trainer.runtime.windows import MOST_WINDOWS, Cutter
from rungway.trainer.tokens import Tokens
from rungway.wording import counted

TEXTS_TO_CUT = 200


def guessed_windows(dataset: Dataset, long_texts: str, max_length: int) -> dict[str, int]:
    """Counts the long rows and their windows before any encoder is known, from a sample of those rows."""
    cutter = Cutter(token_counts, USUAL_WINDOW if max_length == Recipe.max_length else max_length)
    texts = [row.input for row in dataset.rows]
    too_long = list(cutter.too_long(texts))
    sample = [texts[place] for place in too_long[:: len(too_long) // TEXTS_TO_CUT + 1]]
    ways = ways_to_compare(long_texts, len(too_long), dataset.inputs.is_paired)
    most = max(sum(map(len, cutter.cut(sample, Windowing(way)))) for way in ways)
    windows = round(most * len(too_long) / max(len(sample), 1))
    return {"max_length": cutter.max_length, "rows": len(too_long), "windows": windows}


def notes_on_windows(tokens: Tokens, asked: str) -> Iterator[str]:
    long_rows = len(tokens.long_rows)
    if not long_rows:
        return
    these = f"Texts over the encoder's {tokens.max_length:,} tokens: {long_rows:,}."
    if asked == FIRST:
        yield f"{these} Only their first window is read, as {option('--long-texts', FIRST)} asks."
        return
    windows = counted(tokens.windows_to_read, "window")
    yield f"{these} They are read in up to {windows}, and at most {MOST_WINDOWS} for one text."
    if asked == AUTO and long_rows < FEWEST_LONG_ROWS:
        yield f"Those are too few to choose by, so their windows are averaged unless you set {option('--long-texts')}."
    if tokens.rows_with_gaps:
        yield f"Texts that need more windows, which then leave gaps between them: {tokens.rows_with_gaps:,}."
