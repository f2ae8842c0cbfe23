"""Gives the data's rows the labels of the sheets, and sets apart the rows that still have none."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from rungway.data.errors import DataError, some
from rungway.data.keys import row_key, text_key
from rungway.data.near_copies import Numbers, families_of
from rungway.data.rows import Row, RowReader
from rungway.data.sheets import layout
from rungway.data.sheets.answers import Answers, read_answers
from rungway.data.sheets.classes import Classes
from rungway.spelling import option
from rungway.wording import counted

SAMPLE_ROWS = 20_000
ROWS_FOR_EACH_OFFERED = 3
"""The sample grows by so many for each row that a sheet has taken."""
MOST_DRAWS_A_ROW = 10
"""On average, a random row stands for no more draws than this."""
ENOUGH_TO_COMPARE = 10


@dataclass
class Overlay:
    """What is known of a dataset beyond its labelled rows."""

    unlabelled_rows: int = 0
    sample: list[Row] = field(default_factory=list)
    """These are different unlabelled texts, in the order in which they are drawn at random."""
    taken: list[Row] = field(default_factory=list)
    """These have a label, even one that is left out of the dataset, or wait for theirs in a sheet."""
    waiting_rows: int = 0
    answered_rows: int = 0
    """The last so many training rows have their labels from sheets, and are in the order of those."""
    classes: Classes = field(default_factory=dict)


def lay_sheets_over(reader: RowReader, train: list[Row], *held: list[Row], wanted_rows: int = 0) -> Overlay:
    """Changes the lists in place, so that all their rows have labels. The sample has room for `wanted_rows` picks."""
    settings = reader.settings
    keys, *keys_of_the_held = ([row_key(row.text, row.pair) for row in rows] for rows in (train, *held))
    own_labels = {label for row in chain(train, *held) if row.label is not None for label in row.labels}
    answers = read_answers(settings, reader.inputs, set(chain(keys, *keys_of_the_held)), sorted(own_labels))
    _check_that_they_label_one_thing(reader, train, keys, answers)

    for rows, their_keys in zip(held, keys_of_the_held, strict=True):
        relabelled = [_relabelled(row, key, answers) for row, key in zip(rows, their_keys, strict=True)]
        rows[:] = [row._replace(is_picked=False) for row in relabelled if row.label is not None]
        if len(rows) < len(relabelled):
            reader.notes.append(
                f"Test or validation rows without a label are left out: {len(relabelled) - len(rows):,}."
            )

    pool = [place for place, row in enumerate(train) if row.label is None]
    first_with_key = {keys[place]: place for place in reversed(pool)}
    in_a_sheet = {key: train[first_with_key[key]] for key in answers.reasons if key in first_with_key}
    size = SAMPLE_ROWS + ROWS_FOR_EACH_OFFERED * (len(in_a_sheet) + wanted_rows)
    drawn = _in_random_order(pool, keys, size, settings.split_seed)
    at_random = {key: row for key, row in in_a_sheet.items() if layout.RANDOM in answers.reasons[key]}
    draws = dict(zip(at_random, _times_drawn(list(at_random.values()), [train[place] for place in drawn]), strict=True))

    labelled = [_relabelled(row, key, answers) for row, key in zip(train, keys, strict=True) if row.label is not None]
    with_own_labels = len(labelled)
    for key in answers.by_key:
        if key in in_a_sheet:
            labelled += [_relabelled(in_a_sheet[key], key, answers)] * draws.get(key, 1)
    waiting = {key: row for key, row in in_a_sheet.items() if key not in answers.by_key}
    overlay = Overlay(
        unlabelled_rows=sum(keys[place] not in answers.by_key for place in pool),
        sample=list({keys[place]: train[place] for place in drawn if keys[place] not in answers.by_key}.values()),
        taken=[*labelled, *chain(*held), *waiting.values()],
        waiting_rows=len(waiting),
        answered_rows=len(labelled) - with_own_labels,
        classes=answers.classes,
    )
    train[:] = labelled
    reader.notes += [*answers.notes, *_notes_on(answers, in_a_sheet, draws)]
    return overlay


def unrelated_rows(rows: list[Row], taken: Sequence[Row]) -> list[Row]:
    """Keeps the first row of each family of near copies, unless one of the `taken` rows is in that family."""
    if not rows:
        return []
    of_the_taken, families = np.split(_families([*taken, *rows]), [len(taken)])
    _, firsts = np.unique(families, return_index=True)
    return [rows[place] for place in np.sort(firsts[~np.isin(families[firsts], of_the_taken)])]


def _families(rows: Sequence[Row]) -> Numbers:
    """Gives the rows of one family the same number, without a look at any label."""
    return families_of([text_key(row.text, row.pair) for row in rows], None)


def _relabelled(row: Row, key: str, answers: Answers) -> Row:
    """A row is taken for picked unless it is known to be random. One that came with its label is as its file is."""
    answer, reasons = answers.by_key.get(key), answers.reasons.get(key, set())
    is_random = layout.RANDOM in reasons
    if row.label is None:
        return row._replace(label=answer.label, is_picked=bool(answer.source) or not is_random) if answer else row
    label = answer.label if answer and not answer.source else row.label
    return row._replace(label=label, is_picked=not is_random and bool(reasons & {layout.DIVERSE, layout.UNSURE}))


def _in_random_order(places: list[int], keys: list[str], count: int, seed: int) -> list[int]:
    """Gives the first of the places. The order goes by the texts, so it stays when the file is sorted or grows."""
    copies: Counter[str] = Counter()

    def lot(place: int) -> bytes:
        key = keys[place]
        copies[key] += 1
        return hashlib.blake2b(f"{seed} {key} {copies[key]}".encode(), digest_size=8).digest()

    return heapq.nsmallest(count, places, key=lot)


def _times_drawn(offered: list[Row], in_order: list[Row]) -> list[int]:
    """Nobody is asked about a text twice, but a draw that meets it again must count, or common texts would not."""
    if not offered:
        return []
    families = _families([*offered, *in_order[: MOST_DRAWS_A_ROW * len(offered)]]).tolist()
    of_the_offered = families[: len(offered)]
    draws: Counter[int] = Counter()
    for family in families[len(offered) :]:
        if family not in draws and len(draws) == len(offered):
            break
        draws[family] += 1
    offers = Counter(of_the_offered)
    return [max(draws[family] // offers[family], 1) for family in of_the_offered]


def _check_that_they_label_one_thing(reader: RowReader, train: list[Row], keys: list[str], answers: Answers) -> None:
    """A column such as `category` is taken for the labels by its name, and the sheets may be about something else."""
    both = [
        (row.labels, _relabelled(row, key, answers).labels)
        for row, key in zip(train, keys, strict=True)
        if row.label is not None and key in answers.by_key and layout.SUSPECT not in answers.reasons[key]
    ]
    own, answered = ({label for pair in both for label in pair[side]} for side in (0, 1))
    if len(both) >= ENOUGH_TO_COMPARE and len(answered) > 1 and len(own) > 1 and own.isdisjoint(answered):
        raise DataError(
            f"The data's column {some(reader.label_columns)} is read as labels, and the sheets have quite other "
            f"classes. To leave it out, name a column that the data lacks, as in {option('--label-column', 'none')}."
        )


def _notes_on(answers: Answers, in_a_sheet: dict[str, Row], draws: dict[str, int]) -> Iterator[str]:
    answered = [key for key in in_a_sheet if key in answers.by_key]
    if skipped := len(answers.passed_over.intersection(draws)):
        yield (
            f"Random rows of the sheets that have no label yet: {skipped:,}. "
            "If they were passed over for being hard, the scores are too high."
        )
    if repeats := sum(draws.get(key, 1) - 1 for key in answered):
        yield f"The random draw met some labelled texts again, so they count as {counted(repeats, 'more row')}."
    if of_models := sum(bool(answers.by_key[key].source) for key in answered):
        yield f"Labels that name a {layout.SOURCE!r} are taken for a model's, and only train: {of_models:,}."
    if unexplained := sum(answers.reasons[key] == {""} for key in answered):
        yield (
            f"Labels whose sheet does not say how they were picked only train: {unexplained:,}. "
            f"If they were drawn at random, write {layout.RANDOM} in a column {layout.PICKED!r}."
        )
