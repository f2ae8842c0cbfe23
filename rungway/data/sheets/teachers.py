"""What a teacher's labels may be used for, and what is known of the teacher."""

from collections import Counter
from collections.abc import Sequence

from rungway.data.rows import Row
from rungway.data.sheets.answers import Answer, SheetAnswers
from rungway.data.sheets.draw import Keyed, are_related
from rungway.data.sheets.teacher_facts import TeacherFacts

ENOUGH_FROM_PEOPLE = 20
"""Once so many random rows have a person's label, those alone score, and a teacher's rows only train."""


def facts_of(
    train: Sequence[Row], test: Sequence[Row], others: Sequence[Row], by_key: dict[str, Answer]
) -> TeacherFacts | None:
    """Gives None if no model has had a hand in the labels."""
    answers = list(by_key.values())
    names = [row.teacher for rows in (train, test, others) for row in rows if row.teacher]
    if not (names or answers):
        return None
    [(name, _)] = Counter(names or [answer.source for answer in answers]).most_common(1)
    own_prices = [answer.usd for answer in answers if answer.source == name and answer.usd is not None]
    of_people = (row for row in train if not (row.teacher or row.only_trains))
    return TeacherFacts(
        name=name,
        rows=len(names),
        scores_are_agreement=any(row.teacher and not row.only_trains for row in test or train),
        corrected_rows=sum(row.key in by_key and by_key[row.key].label != row.label for row in of_people),
        cost_usd=sum(answer.usd or 0 for answer in answers) if own_prices else None,
        usd_a_text=sum(own_prices) / len(own_prices) if own_prices else None,
    )


def shown_to_a_teacher(rows: list[Keyed], unlabelled: list[Keyed], answers: SheetAnswers) -> set[str]:
    """Gives the keys of those `rows` that a teacher saw as examples for labels which are in use, with near copies.

    A model has learned their labels at second hand, so a score on them would be too high.
    """
    in_use = (answers.by_key[key] for key, _ in unlabelled if key in answers.by_key)
    keys = {key for answer in in_use if answer.source for key in answer.examples}
    related = are_related([row for _, row in rows], [row for key, row in rows if key in keys])
    return {key for (key, _), is_related in zip(rows, related, strict=True) if is_related}


def only_training(rows: list[Row], keys: set[str]) -> list[Row]:
    if not keys:
        return rows
    return [row._replace(only_trains=True) if row.key in keys else row for row in rows]
