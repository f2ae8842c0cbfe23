"""What a set of sheets says of each row, once their disagreements are settled and their answers checked."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from rungway.data.errors import Problems, some
from rungway.data.label_sets import TypedLabel, TypedLabels, resolve_label_sets
from rungway.data.labels import label_name, spelling_key
from rungway.data.settings import DataSettings
from rungway.data.sheets import layout
from rungway.data.sheets.classes import Classes, Spellings, read_classes
from rungway.data.sheets.reading import Sheet, SheetRow, Typed, read_sheet, sheet_files
from rungway.spelling import option
from rungway.trainer.runtime.inputs import Inputs

SHOWN_CLASSES = 3


@dataclass(frozen=True)
class Answer:
    label: Any
    """It is as in a `Row`."""
    source: str
    where: str


@dataclass
class Answers:
    by_key: dict[str, Answer] = field(default_factory=dict)
    """They are in the order of the sheets that first answered them, and shuffled within a sheet."""
    reasons: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each row of any sheet, answered or not, this has the reasons for which it was picked."""
    classes: Classes = field(default_factory=dict)
    """The user's list, or else the drop-down of the last workbook."""
    passed_over: set[str] = field(default_factory=set)
    """These keys are left open in a sheet that somebody has begun."""
    notes: list[str] = field(default_factory=list)


def read_answers(settings: DataSettings, inputs: Inputs, keys: Collection[str], own_labels: Collection[str]) -> Answers:
    """`keys` and `own_labels` are those of the data's rows."""
    files = sheet_files(settings.sheets, settings.other_files)
    sheets = [read_sheet(file, inputs) for file in files]
    answers = Answers(classes=_listed_classes(settings, inputs, sheets))
    answered = [row for sheet in sheets for row in sheet.rows if row.answer is not None]
    known = [*own_labels, *answers.classes, *settings.skipped_labels, *filter(None, [settings.unknown_label])]
    if not (settings.classes or settings.multi_label):
        known += [label_name(row.suggested) for sheet in sheets for row in sheet.rows if row.suggested]
    names_of = _names_in({row.answer for row in answered if row.answer is not None}, known, settings, inputs, answers)
    typed_names = (name for row in answered for name in names_of[row.answer])
    spellings = Spellings.of(typed_names, dict.fromkeys(known), settings.classes)

    problems = Problems()
    for sheet in sheets:
        answers.notes += sheet.notes
        in_this_sheet: dict[str, Answer] = {}
        for row in sheet.rows:
            answers.reasons[row.key].add(row.picked)
            if row.answer is None:
                continue
            names = names_of[row.answer]
            faults = list(_faults_in(row, names, keys, spellings, settings))
            if not faults:
                meant = tuple(sorted(set(map(spellings.meant, names))))
                answer = Answer(meant if settings.multi_label else meant[0], row.source, row.where)
                earlier = in_this_sheet.setdefault(row.key, answer)
                if earlier.label != answer.label:
                    faults.append(f"the same text has another label at {earlier.where}.")
            for fault in faults:
                problems.add(f"{row.where}: {fault}")
        _lay_over(answers.by_key, in_this_sheet)
        if in_this_sheet:
            answers.passed_over.update(row.key for row in sheet.rows)
    problems.raise_any()
    answers.passed_over.difference_update(answers.by_key)
    answers.notes += _on_single_answers(answers, spellings)
    return answers


def _listed_classes(settings: DataSettings, inputs: Inputs, sheets: list[Sheet]) -> Classes:
    if settings.classes:
        return read_classes(settings.classes, inputs.normal_form)
    return next((sheet.drop_down for sheet in reversed(sheets) if sheet.drop_down), {})


def _names_in(
    typed_answers: set[Typed], known: list[str], settings: DataSettings, inputs: Inputs, answers: Answers
) -> dict[Typed | None, tuple[str, ...]]:
    if not settings.multi_label:
        return {typed: (typed,) if isinstance(typed, str) else typed for typed in typed_answers}
    means_none = {layout.NO_LABEL, "-"} - set(map(spelling_key, known))

    def as_typed(typed: Typed) -> TypedLabels:
        if not isinstance(typed, str):
            return tuple(map(TypedLabel, typed))
        return () if spelling_key(typed) in means_none else (TypedLabel(typed, uncut=True),)

    # The known names show that a comma or a space in one of them is no separator.
    typed_sets = {*map(as_typed, typed_answers), *((TypedLabel(name, uncut=False),) for name in known)}
    names_of, notes = resolve_label_sets(typed_sets, settings.label_separator, False, inputs.normal_form)
    answers.notes += notes
    return {typed: names_of[as_typed(typed)] for typed in typed_answers}


def _faults_in(
    row: SheetRow, names: tuple[str, ...], keys: Collection[str], spellings: Spellings, settings: DataSettings
) -> Iterator[str]:
    if row.key not in keys:
        yield (
            "no row of the data has this text. If the row was changed or removed there, delete it here. "
            "If the sheet is for other text columns, name those."
        )
    elif row.key_of_its_text != row.key and row.key_of_its_text in keys:
        yield f"its text and its {layout.ROW_KEY!r} are those of different rows. Were only some of the columns sorted?"
    if len(names) != 1 and not settings.multi_label:
        yield f"it has {len(names)} labels. Give one, or add {option('--multi-label')}."
    yield from filter(None, map(spellings.fault_in, names))


def _lay_over(earlier: dict[str, Answer], later: dict[str, Answer]) -> None:
    """The later answer counts, unless it is a model's and the earlier one is a person's."""
    for key, answer in sorted(later.items()):  # a key is a hash, so this undoes any sorting by the user
        if not answer.source or key not in earlier or earlier[key].source:
            earlier[key] = answer


def _on_single_answers(answers: Answers, spellings: Spellings) -> list[str]:
    """A slip that resembles no class ends up here."""
    places = {}
    for answer in answers.by_key.values():
        for name in [answer.label] if isinstance(answer.label, str) else answer.label:
            if name not in spellings.known and spellings.uses[name] == 1:
                places[name] = answer.where
    notes = [f"{places[name]}: {name!r} is a new class, with no other row." for name in list(places)[:SHOWN_CLASSES]]
    if len(places) > SHOWN_CLASSES:
        notes.append(f"More new classes with a single row: {some(list(places)[SHOWN_CLASSES:])}.")
    return notes
