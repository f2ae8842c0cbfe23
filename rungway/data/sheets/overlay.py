"""Gives the data's rows the labels of the sheets, and sets apart the rows that still have none."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from rungway.data.errors import DataError, some
from rungway.data.rows import Row, RowReader
from rungway.data.sheets import layout
from rungway.data.sheets.answers import Answer, SheetAnswers, read_answers
from rungway.data.sheets.classes import Classes
from rungway.data.sheets.draw import Draw, Keyed, is_a_persons_random_row
from rungway.data.sheets.teachers import ENOUGH_FROM_PEOPLE, only_training, shown_to_a_teacher
from rungway.spelling import option

ENOUGH_TO_COMPARE = 10
PERMUTATIONS = 1000
BY_CHANCE = 0.005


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
    """So many rows got their labels from sheets. They follow the other training rows, in the order of the sheets."""
    classes: Classes = field(default_factory=dict)
    teachers_answers: dict[str, Answer] = field(default_factory=dict)
    """The keys are those of rows. A person may have overruled an answer, and its label may be None."""
    whole_draw: list[Row] = field(default_factory=list)
    """It is like `sample`, but keeps the texts that sheets have labelled."""
    drawn_for_a_person: list[Row] = field(default_factory=list)


def lay_sheets_over(
    reader: RowReader, train: list[Row], test: list[Row], validation: list[Row], wanted_rows: int = 0
) -> Overlay:
    """Changes the lists in place, so that all their rows have labels. The sample has room for `wanted_rows` picks."""
    held = test, validation
    keyed_train, *keyed_held = ([(row.key, row) for row in rows] for rows in (train, *held))
    every_row = list(chain(keyed_train, *keyed_held))
    own_labels = sorted({label for _, row in every_row if row.label is not None for label in row.labels})
    answers = read_answers(reader.settings, reader.inputs, {key for key, _ in every_row}, own_labels)
    labelled = [(key, row) for key, row in keyed_train if row.label is not None]
    if not reader.settings.scores:
        _check_that_they_label_one_thing(reader, labelled, answers)
    unlabelled = [(key, row) for key, row in keyed_train if row.label is None]

    by_people = [(key, row) for key, row in every_row if _persons_label(key, answers, row.label) is not None]
    shown = shown_to_a_teacher(by_people, unlabelled, answers)
    for rows, keyed in zip(held, keyed_held, strict=True):
        rows[:] = _held_out([(key, row) for key, row in keyed if key not in shown], answers)
        if len(rows) < len(keyed):
            left_out = len(keyed) - len(rows)
            reader.notes.append(f"Test or validation rows with no label that may score are left out: {left_out:,}.")

    random_keys = {key for key, row in labelled if not _corrected(row, key, answers).only_trains}
    random_keys.update(key for key, _ in unlabelled if is_a_persons_random_row(key, answers))
    people_suffice = len(random_keys - shown) >= ENOUGH_FROM_PEOPLE or all(held)
    draw = Draw(unlabelled, answers, reader.settings.split_seed, wanted_rows, teachers_rows_score=not people_suffice)
    answered = draw.answered_rows()
    own = [_corrected(row, key, answers) for key, row in labelled]
    if _are_unlike(own, [row for row in answered if not row.teacher]):
        own = [row._replace(only_trains=True) for row in own]
        reader.notes.append("The data's own labels only train, since the random rows have another mix of classes.")
    train[:] = only_training([*own, *answered], shown)
    reader.notes += [*answers.notes, *draw.notes()]
    if shown:
        reader.notes.append(f"Texts that the teacher was shown as examples cannot score a model: {len(shown):,}.")
    return Overlay(
        unlabelled_rows=sum(key not in answers.by_key for key, _ in unlabelled),
        sample=draw.sample(),
        taken=[*train, *chain(*held), *draw.waiting],
        waiting_rows=len(draw.waiting),
        answered_rows=len(answered),
        classes=answers.classes,
        teachers_answers=answers.of_teachers,
        whole_draw=list(draw.distinct.values()),
        drawn_for_a_person=draw.drawn_for_a_person(),
    )


def _was_picked(key: str, answers: SheetAnswers) -> bool:
    reasons = answers.reasons.get(key, set())
    return layout.RANDOM not in reasons and not reasons.isdisjoint({layout.DIVERSE, layout.UNSURE})


def _persons_label(key: str, answers: SheetAnswers, otherwise: Any) -> Any:
    answer = answers.by_key.get(key)
    return answer.label if answer and not answer.source else otherwise


def _corrected(row: Row, key: str, answers: SheetAnswers) -> Row:
    """A row that came with its label counts as random, unless that label was copied there from a sheet of picks."""
    only_trains = row.only_trains or _was_picked(key, answers)
    label = _persons_label(key, answers, None)
    if label is None:
        return row._replace(only_trains=only_trains)
    return row._replace(label=label, only_trains=only_trains, teacher="")


def _are_unlike(own: list[Row], answered: list[Row]) -> bool:
    """Whoever labelled a part of a file may have chosen that part. A permutation test of the classes can show it."""
    counts = [Counter(row.label for row in set(rows) if not row.only_trains) for rows in (own, answered)]
    if not all(counts):
        return False
    labels = sorted({*counts[0], *counts[1]})
    of_the_file, at_random = np.array([[count[label] for label in labels] for count in counts])
    together = of_the_file + at_random
    by_chance = np.random.default_rng(0).multivariate_hypergeometric(together, at_random.sum(), PERMUTATIONS)
    expected = together * at_random.sum() / together.sum()
    distances = ((np.vstack([at_random, by_chance]) - expected) ** 2 / expected).sum(axis=1)
    return bool((distances[1:] >= distances[0]).mean() < BY_CHANCE)


def _held_out(rows: list[Keyed], answers: SheetAnswers) -> list[Row]:
    """The user's own test and validation rows score, so neither a model's label nor a picked row's may fill one in."""
    relabelled = [
        row._replace(label=_persons_label(key, answers, row.label))
        for key, row in rows
        if row.label is not None or not _was_picked(key, answers)
    ]
    return [row for row in relabelled if row.label is not None]


def _check_that_they_label_one_thing(reader: RowReader, labelled: list[Keyed], answers: SheetAnswers) -> None:
    """A column such as `category` is taken for the labels by its name, and the sheets may be about something else."""
    answered = [
        (key, row)
        for key, row in labelled
        if key in answers.by_key and layout.SUSPECT not in answers.reasons.get(key, ())
    ]
    own_labels = {label for _, row in answered for label in row.labels}
    new_labels = {label for key, row in answered for label in _corrected(row, key, answers).labels}
    if len(answered) >= ENOUGH_TO_COMPARE and len(new_labels) > 1 and own_labels.isdisjoint(new_labels):
        raise DataError(
            f"The data's column {some(reader.label_columns)} is read as labels, and the sheets have quite other "
            f"classes. To leave it out, name a column that the data lacks, as in {option('--label-column', 'none')}."
        )
