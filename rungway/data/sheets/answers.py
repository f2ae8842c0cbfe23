"""What a set of sheets says of each row, once their disagreements are settled and their answers checked."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from rungway.data.errors import Problems, some
from rungway.data.label_sets import TypedLabel, TypedLabels, resolve_label_sets
from rungway.data.labels import label_name, spelling_key
from rungway.data.scores import numbers_in
from rungway.data.settings import DataSettings
from rungway.data.sheets import layout
from rungway.data.sheets.classes import Classes, Spellings, read_classes
from rungway.data.sheets.reading import Sheet, SheetRow, Typed, read_sheet, sheet_files
from rungway.spelling import option
from rungway.trainer.runtime.inputs import Inputs
from rungway.wording import short

SHOWN_CLASSES = 3

NamesOf = dict[Typed | None, tuple[str, ...]]
"""The classes that each answer names, as they were typed."""


@dataclass(frozen=True)
class Answer:
    label: Any
    """It is as in a `Row`."""
    source: str
    where: str
    corrects: Any = None
    """The label that an audit showed, and that the answer replaces."""
    usd: float | None = None
    examples: tuple[str, ...] = ()
    """The keys of the rows whose labels a teacher was shown."""


@dataclass
class SheetAnswers:
    by_key: dict[str, Answer] = field(default_factory=dict)
    """They are in the order of the sheets that first answered them, and shuffled within a sheet."""
    reasons: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each row that a person was given, answered or not, this has the reasons for which it was picked."""
    of_teachers: dict[str, Answer] = field(default_factory=dict)
    """It includes the answers that a person has overruled, and those that gave no label, whose `label` is None."""
    answered_unprompted: set[str] = field(default_factory=set)
    """A person has labelled these rows other than by correcting one, which they do only if it was wrong."""
    drawn_for_a_teacher: set[str] = field(default_factory=set)
    """These rows are random, whoever has labelled them since."""
    classes: Classes = field(default_factory=dict)
    """The user's list, which the last workbook may have remembered."""
    begun: set[str] = field(default_factory=set)
    """These are all the keys of the sheets in which a person has answered any."""
    notes: list[str] = field(default_factory=list)


def read_answers(
    settings: DataSettings, inputs: Inputs, keys: Collection[str], own_labels: Collection[str]
) -> SheetAnswers:
    """`keys` and `own_labels` are those of the data's rows."""
    files = sheet_files(settings.sheets, settings.other_files)
    sheets = [_without_stray_purchases(read_sheet(file, inputs, settings.encoding), keys) for file in files]
    answers = SheetAnswers(classes=_listed_classes(settings, inputs, sheets))
    answered = [row for sheet in sheets for row in sheet.rows if row.answer is not None]
    known = [*own_labels, *answers.classes, *settings.skipped_labels, *filter(None, [settings.unknown_label])]
    if not (settings.classes or settings.multi_label):
        known += [label_name(row.suggested) for sheet in sheets for row in sheet.rows if row.suggested]
    typed_answers = {typed for row in answered for typed in (row.answer, row.old_label) if typed is not None}
    overruled_in_place = [row for sheet in sheets for row in sheet.rows if row.teacher and not row.source]
    of_teachers = [row.teachers_answer for row in overruled_in_place if row.teachers_answer is not None]
    typed_answers.update(of_teachers)
    names_of, notes = _names_in(typed_answers, known, settings, inputs)
    typed_names = (name for typed in (*(row.answer for row in answered), *of_teachers) for name in names_of[typed])
    checker = _Checker(settings, keys, names_of, Spellings.of(typed_names, dict.fromkeys(known), settings.classes))

    overruled: list[str] = []
    # The same sheet may have been saved in two formats, and nothing says which of those is the later.
    for _, versions in groupby(sheets, key=lambda sheet: sheet.path.with_suffix("")):
        rows = [row for sheet in versions for row in sheet.rows]
        in_this_sheet = checker.answers_in(rows)
        overruled += _lay_over(answers.by_key, in_this_sheet)
        _note_who_was_asked(answers, rows, checker)
    checker.problems.raise_any()
    of_the_sheets = [note for sheet in sheets for note in sheet.notes]
    answers.notes = [*of_the_sheets, *notes]
    if not settings.scores:
        answers.notes += _on_single_answers(answers, checker.spellings)
    answers.notes += _on_other_models_labels(answers)
    if overruled:
        answers.notes.append(f"Answers that a later sheet changes: {len(overruled):,}. The first: {overruled[0]}.")
    return answers


def _without_stray_purchases(sheet: Sheet, keys: Collection[str]) -> Sheet:
    """A teacher may have been asked about test rows that this command is not given, or rows that have gone since."""
    kept = [row for row in sheet.rows if row.key in keys or not (row.source and row.usd is not None)]
    if not kept or len(kept) == len(sheet.rows):  # if none is left, the sheet is for other data, which is an error
        return sheet
    note = f"{short(sheet.path)}: a teacher's labels for texts that the data lacks: {len(sheet.rows) - len(kept):,}."
    return replace(sheet, rows=kept, notes=[*sheet.notes, note])


def _note_who_was_asked(answers: SheetAnswers, rows: list[SheetRow], checker: "_Checker") -> None:
    for row in rows:
        if not row.is_a_teachers:
            answers.reasons[row.key].add(row.picked)
        elif row.picked == layout.RANDOM:
            answers.drawn_for_a_teacher.add(row.key)
        if row.teacher:
            label = checker.teachers_label(row)
            answers.of_teachers[row.key] = Answer(label, row.teacher, row.where, usd=row.usd, examples=row.examples)
    by_a_person = [row for row in rows if row.answer is not None and not row.is_a_teachers]
    answers.answered_unprompted.update(row.key for row in by_a_person if row.picked != layout.SUSPECT)
    if by_a_person:
        answers.begun.update(row.key for row in rows if not row.is_a_teachers)


@dataclass(frozen=True)
class _Checker:
    settings: DataSettings
    keys: Collection[str]
    names_of: NamesOf
    spellings: Spellings
    problems: Problems = field(default_factory=Problems)

    def answers_in(self, rows: list[SheetRow]) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        for row in rows:
            if row.answer is None:
                continue
            faults = list(self._faults_in(row))
            if not faults:
                label = self._label_of(map(self.spellings.meant, self.names_of[row.answer]))
                corrects = self._label_of(self.names_of[row.old_label]) if row.old_label else None
                answer = Answer(label, row.source, row.where, corrects, row.usd, row.examples)
                earlier = answers.setdefault(row.key, answer)
                if earlier.label != answer.label:
                    faults.append(f"the same text has another label at {earlier.where}.")
            for fault in faults:
                self.problems.add(f"{row.where}: {fault}")
        return answers

    def teachers_label(self, row: SheetRow) -> Any:
        names = self.names_of[row.teachers_answer] if row.teachers_answer is not None else None
        if names is None or not (names or self.settings.multi_label):
            return None
        return self._label_of(map(self.spellings.meant, names))

    def _label_of(self, names: Iterable[str]) -> Any:
        labels = tuple(sorted(set(names)))
        return labels if self.settings.multi_label else labels[0]

    def _faults_in(self, row: SheetRow) -> Iterator[str]:
        names = self.names_of[row.answer]
        if row.key not in self.keys:
            yield (
                "no row of the data has this text. If the row was changed or removed there, delete it here. "
                "If the sheet is for other text columns, name those."
            )
        elif row.key_of_its_text != row.key and row.key_of_its_text in self.keys:
            yield f"its text and its {layout.ROW_KEY!r} are of different rows. Were only some of the columns sorted?"
        if len(names) != 1 and not self.settings.multi_label:
            yield f"it has {len(names)} labels. Give one, or add {option('--multi-label')}."
        if not self.settings.scores:
            yield from filter(None, map(self.spellings.fault_in, names))
        elif not all(name in self.settings.skipped_labels or numbers_in([name]) for name in names):
            yield f"the score {some(names)} is not a number."


def _listed_classes(settings: DataSettings, inputs: Inputs, sheets: list[Sheet]) -> Classes:
    if settings.classes:
        return read_classes(settings.classes, inputs.normal_form)
    return next((sheet.listed_classes for sheet in reversed(sheets) if sheet.listed_classes), {})


def _names_in(
    typed_answers: set[Typed], known: list[str], settings: DataSettings, inputs: Inputs
) -> tuple[NamesOf, list[str]]:
    """Also gives notes for the user."""
    if not settings.multi_label:
        return {typed: (typed,) if isinstance(typed, str) else typed for typed in typed_answers}, []
    means_none = {layout.NO_LABEL, "-"} - set(map(spelling_key, known))

    def as_typed(typed: Typed) -> TypedLabels:
        if not isinstance(typed, str):
            return tuple(map(TypedLabel, typed))
        return () if spelling_key(typed) in means_none else (TypedLabel(typed, uncut=True),)

    # The known names show that a comma or a space in one of them is no separator.
    typed_sets = {*map(as_typed, typed_answers), *((TypedLabel(name, uncut=False),) for name in known)}
    names_of, notes = resolve_label_sets(typed_sets, settings.label_separator, False, inputs.normal_form)
    return {typed: names_of[as_typed(typed)] for typed in typed_answers}, notes


def _lay_over(so_far: dict[str, Answer], later: dict[str, Answer]) -> list[str]:
    """Also says where a person's answer was changed other than through an audit."""
    overruled = []
    for key, answer in sorted(later.items()):  # a key is a hash, so this undoes any sorting by the user
        earlier = so_far.get(key)
        if earlier and _stands(earlier, answer):
            continue
        if earlier and not earlier.source and earlier.label not in (answer.label, answer.corrects):
            overruled.append(f"{earlier.where} is overridden by {answer.where}")
        so_far[key] = answer
    return overruled


def _stands(earlier: Answer, later: Answer) -> bool:
    """A person beats a model. And a correction beats the label that it corrects, whatever their sheets are called."""
    if earlier.source or later.source:
        return not earlier.source
    return bool(earlier.corrects == later.label and later.corrects != earlier.label)


def _on_other_models_labels(answers: SheetAnswers) -> list[str]:
    """A table of the user's own may have a column of that name for something else."""
    places = [answer.where for answer in answers.by_key.values() if answer.source and answer.usd is None]
    if not places:
        return []
    return [
        f"Labels that name a {layout.SOURCE!r} are taken for a model's: {len(places):,}, as at {places[0]}. "
        "If they are a person's, empty that column."
    ]


def _on_single_answers(answers: SheetAnswers, spellings: Spellings) -> list[str]:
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
