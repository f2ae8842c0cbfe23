"""What a reader of the scores should know about how the rows were divided."""

from collections.abc import Iterator

from rungway.data.dataset import HELD_OUT, Dataset, count_labels
from rungway.data.errors import some
from rungway.data.splits import EarlierRun, Split
from rungway.data.strata import texts_of_each_label


def split_notes(dataset: Dataset, splits: list[Split], earlier: EarlierRun | None = None) -> list[str]:
    notes = []
    counts = dataset.label_counts
    lone = _lone_labels(dataset, [*splits[0].train, *splits[0].validation] if splits else dataset.positions("train"))
    if lone:
        notes.append(
            f"Classes with a single text to train on: {some(lone)}. The weights of such a class would give that text "
            "away, so no model learns from it. Add a second text."
        )
    for side in HELD_OUT:
        if leaked := leaked_rows(dataset, side):
            notes.append(
                f"{side.title()} rows that repeat a training text, which flatters the scores: {len(leaked):,}."
            )
    if dataset.unknown:
        counts_of = ", ".join(f"{len(rows):,} {side}" for side, rows in dataset.unknown.items() if rows)
        notes.append(f"Rows with the unknown label, which no model learns from: {counts_of}.")
    validated = {dataset.text_ids[index] for index in dataset.positions("validation")}
    if splits and (shared := sum(dataset.text_ids[index] in validated for index in splits[0].test)):
        notes.append(f"Test rows that repeat a validation text, and so took part in the choices: {shared:,}.")
    with_several_rows = {label for label, count in counts.items() if count > 1}
    for split in (split for split in splits if split.seed == splits[0].seed):
        where = f"group {split.group!r}" if split.group else f"fold {split.fold}" if split.fold else "the other rows"
        if missing := with_several_rows - _labels_in(dataset, split.train):
            notes.append(f"With {where} held out, no training rows are left for {some(sorted(missing))}.")
            if split is splits[0]:
                notes.append("The saved models come from that cell, so they will never predict what it lacks.")
        if dropped := len(dataset.rows) - len(split.train) - len(split.validation) - len(split.test):
            notes.append(f"With {where} held out, copies of its texts are left out of training: {dropped:,} rows.")
    if dataset.multi_label and splits and (unset := set(counts) - _labels_in(dataset, splits[0].validation)):
        notes.append(f"Labels with no validation row, whose threshold stays at 0.5: {some(sorted(unset))}.")
    return [*notes, *(_extension_notes(dataset, splits[0], earlier) if earlier and splits else [])]


def _extension_notes(dataset: Dataset, split: Split, earlier: EarlierRun) -> Iterator[str]:
    had = earlier.sides(dataset, earlier.splits[0].seed, earlier.splits[0].fold)
    moved = sum(had[index] not in (side, None) for side in (*HELD_OUT, "train") for index in getattr(split, side))
    yield (
        f"Rows that run {earlier.name} had too: {sum(map(bool, had)):,}. New rows: {had.count(None):,}."
        + f" Your own splits or settings move {moved:,} of the former to another side." * bool(moved)
    )
    if not dataset.test and not any(had[index] == "test" for index in split.test):
        yield f"None of that run's test rows is here, so there are only {len(split.test):,}. Add --test."
    if seen := sum(had[index] == "train" for index in split.test):
        yield f"Test rows that run {earlier.name} trained on, which flatters its models: {seen:,}."


def leaked_rows(dataset: Dataset, side: str) -> list[int]:
    trained = set(dataset.text_ids[: len(dataset.train)])
    return [index for index in dataset.positions(side) if dataset.text_ids[index] in trained]


def _lone_labels(dataset: Dataset, rows: list[int]) -> list[str]:
    return sorted(label for label, texts in texts_of_each_label(dataset, rows).items() if texts == 1)


def _labels_in(dataset: Dataset, rows: list[int]) -> set[str]:
    return set(count_labels(map(dataset.rows.__getitem__, rows)))
