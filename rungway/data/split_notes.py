"""What a reader of the scores should know about how the rows were divided."""

from collections import Counter
from collections.abc import Iterator

from rungway.data.dataset import HELD_OUT, Dataset
from rungway.data.errors import some
from rungway.data.settings import DataSettings
from rungway.data.splits import EarlierRun, Split, why_not_split
from rungway.spelling import option
from rungway.wording import counted


def split_notes(
    dataset: Dataset, settings: DataSettings, splits: list[Split], earlier: EarlierRun | None = None
) -> list[str]:
    """`splits` is empty for data that could not be divided."""
    if not splits:
        return [*_lone_label_notes(dataset, dataset.positions("train")), *_own_rows_notes(dataset)]
    first = splits[0]
    notes = [
        *_lone_label_notes(dataset, first.train + first.validation),
        *_template_notes(dataset),
        *_own_rows_notes(dataset),
        *_validation_overlap_notes(dataset, first),
        *_held_out_notes(dataset, [split for split in splits if split.seed == first.seed]),
    ]
    if cause := why_not_split(dataset, settings):
        notes.append(f"{cause}. No test rows are split off, and the scores are cross-validated.")
    if dataset.awaited_labels:
        notes.append(
            f"Classes with no labelled row, of which a model knows only the name: {some(dataset.awaited_labels)}."
        )
    accounted_for = {*dataset.labels, *settings.skipped_labels, settings.unknown_label}
    if unmet := [name for name in dataset.overlay.classes if name not in accounted_for]:
        notes.append(f"No row has the listed classes {some(unmet)}. {option('--classes')} adds them by name.")
    if earlier:
        notes += _extension_notes(dataset, first, earlier)
    return notes


def leaked_rows(dataset: Dataset, side: str) -> list[int]:
    trained = set(dataset.text_ids[: len(dataset.train)])
    return [index for index in dataset.positions(side) if dataset.text_ids[index] in trained]


def _template_notes(dataset: Dataset) -> Iterator[str]:
    count = len(dataset.train)
    families = len(set(dataset.families[:count].tolist()))
    if not dataset.can_keep_families_apart and families < len(set(dataset.text_ids[:count])):
        yield (
            f"The rows are near copies of only {counted(families, 'text')}, too few to keep some for testing. "
            "The scores say little about any other text."
        )


def _lone_label_notes(dataset: Dataset, rows: list[int]) -> Iterator[str]:
    labelled_texts = {(label, dataset.text_ids[index]) for index in rows for label in dataset.rows[index].labels}
    lone = sorted(label for label, texts in Counter(label for label, _ in labelled_texts).items() if texts == 1)
    if lone:
        unless = ", unless the label is spread to similar texts" if dataset.overlay.sample else ""
        yield (
            f"Classes with a single text to train on: {some(lone)}. The weights of such a class would give that text "
            f"away, so no model is trained on it{unless}. Add a second text."
        )


def _own_rows_notes(dataset: Dataset) -> Iterator[str]:
    for side in HELD_OUT:
        leaked = leaked_rows(dataset, side)
        if leaked:
            yield f"{side.title()} rows that repeat a training text, which inflates the scores: {len(leaked):,}."
    if dataset.unknown:
        counts = ", ".join(f"{len(rows):,} {side}" for side, rows in dataset.unknown.items() if rows)
        yield f"Rows with the unknown label, on which no model is trained: {counts}."


def _validation_overlap_notes(dataset: Dataset, split: Split) -> Iterator[str]:
    validated = {dataset.text_ids[index] for index in dataset.positions("validation")}
    shared = sum(dataset.text_ids[index] in validated for index in split.test)
    if shared:
        yield f"Test rows that repeat a validation text, and so took part in the choices: {shared:,}."


def _held_out_notes(dataset: Dataset, splits: list[Split]) -> Iterator[str]:
    with_several_rows = {label for label, count in dataset.label_counts.items() if count > 1}
    most_dropped = 0
    for split in splits:
        held_out = _name_of_held_out(split)
        missing = with_several_rows - _labels_in(dataset, split.train)
        if missing:
            yield f"With {held_out} held out, no training rows are left for {some(sorted(missing))}."
            if split is splits[0]:
                yield "The saved models come from that cell, so they will never predict what it lacks."
        placed = {*split.train, *split.validation, *split.test}
        dropped = len(dataset.at_random(set(range(len(dataset.rows))) - placed))
        most_dropped = max(most_dropped, dropped)
    if most_dropped:
        rows = counted(most_dropped, "row")
        yield f"Near copies of a held-out group's texts are left out of its cell's training: up to {rows}."


def _name_of_held_out(split: Split) -> str:
    if split.group:
        return f"group {split.group!r}"
    return f"fold {split.fold}" if split.fold else "the other rows"


def _extension_notes(dataset: Dataset, split: Split, earlier: EarlierRun) -> Iterator[str]:
    earlier_sides = earlier.sides(dataset, earlier.splits[0].seed, earlier.splits[0].fold)
    new = earlier_sides.count(None)
    summary = f"Rows that run {earlier.name} had too: {len(earlier_sides) - new:,}. New rows: {new:,}."
    if split.is_whole:
        yield summary
        return
    moved = sum(
        earlier_sides[index] not in (side, None) for side in (*HELD_OUT, "train") for index in getattr(split, side)
    )
    if moved:
        summary += f" Near copies, or your own splits or settings, move {moved:,} of the former to another side."
    yield summary

    sides_of_test_rows = [earlier_sides[index] for index in split.test]
    if not dataset.test and "test" not in sides_of_test_rows:
        why = "That run has no test rows" if earlier.splits[0].is_whole else "None of that run's test rows is here"
        yield f"{why}, so there are only {len(split.test):,}. Add {option('--test')}."
    trained_on = sides_of_test_rows.count("train")
    if trained_on:
        yield f"Test rows that run {earlier.name} trained on, which inflates its models' scores: {trained_on:,}."


def _labels_in(dataset: Dataset, rows: list[int]) -> set[str]:
    return {label for index in rows for label in dataset.rows[index].labels}
