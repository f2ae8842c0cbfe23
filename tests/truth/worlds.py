"""Worlds whose truth is known: each gives as many labelled rows as are asked for, all from one distribution."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

SIZES = (60, 150, 400, 700, 1200)
SIZES_OF_REAL_TEXTS = (60, 150, 400, 800)
FLIPPED = 0.1
TEACHERS_SLIPS = 0.03
NAMES = "ana ben cho dev eli fay gus hal ida jon kim lou max nia oto pam quin raj sue tom uma vic wes yan zoe".split()  # noqa: SIM905


class Example(NamedTuple):
    text: str
    label: object
    right_label: object
    group: str | None = None


def example(text, label, group=None):
    return Example(text, label, label, group)


class Tickets:
    """Texts of common words and three cues. A cue is the label's own with the probability `sure`, or else anyone's."""

    def __init__(self, rng, sure, shares=None):
        self.rng, self.sure = rng, sure
        self.shares = shares or [1] * rng.choice([2, 3, 3, 5])
        self.labels = [f"class_{number}" for number in range(len(self.shares))]
        self.common = self.words(1000)
        cues_of_a_label = rng.choice([12, 30, 80])
        self.cues = {label: self.words(cues_of_a_label) for label in self.labels}

    def words(self, count):
        return ["".join(self.rng.choices("abcdefghiklmnoprstuvw", k=self.rng.randint(3, 6))) for _ in range(count)]

    def text(self, *labels, sure=None, common=None):
        rng = self.rng
        words = rng.choices(common or self.common, k=7)
        for label in labels:
            owners = [label if rng.random() < (sure or self.sure) else rng.choice(self.labels) for _ in range(3)]
            words += [rng.choice(self.cues[owner]) for owner in owners]
        rng.shuffle(words)
        return " ".join(words)

    def one(self):
        [label] = self.rng.choices(self.labels, self.shares)
        return example(self.text(label), label)


class Reviews(Tickets):
    """A text has four cues, each for a grade near its own. Its score is that grade, with noise that grows with it."""

    def __init__(self, rng):
        super().__init__(rng, 1, [1] * 5)
        self.grade_shares = rng.choice([[1] * 5, [2, 1, 1, 3, 10]])
        self.noise = rng.choice([0.05, 0.15])
        self.are_whole = rng.random() < 0.5

    def one(self):
        rng = self.rng
        [grade] = rng.choices(range(5), self.grade_shares)
        near = [min(max(round(rng.gauss(grade, 0.7)), 0), 4) for _ in range(4)]
        words = rng.choices(self.common, k=7) + [rng.choice(self.cues[self.labels[each]]) for each in near]
        rng.shuffle(words)
        score = rng.gauss(1 + grade, self.noise * (1 + grade))
        return example(" ".join(words), min(max(round(score), 1), 5) if self.are_whole else round(score, 2))


class RealTexts:
    """Gives each text once, so that a fresh sample shares none with the rows that were trained on."""

    def __init__(self, rng, examples):
        self.rng = rng
        self.left = rng.sample(examples, len(examples))
        self.labels = sorted({row.label for row in examples})

    def one(self):
        return self.left.pop()


class World:
    """`rows` are what a user has. `fresh` rows are like them, but from as many clusters as can be."""

    multi_label = False
    has_scores = False
    has_groups = False
    has_wrong_labels = False
    has_a_teacher = False
    metric = "macro_f1"

    def __init__(self, source):
        self.source, self.rng = source, source.rng

    def burst(self, is_fresh):
        return [self.source.one()]

    def rows(self, count, is_fresh=False):
        rows = []
        while len(rows) < count:
            rows += self.burst(is_fresh)
        self.rng.shuffle(rows)
        return rows[:count]

    def another_label(self, label):
        return self.rng.choice([other for other in self.source.labels if other != label])


class Repeats(World):
    """Three rows in ten are a few stock phrases, whose label is the usual one 85% of the time."""

    def __init__(self, source, usual_share=0.85):
        super().__init__(source)
        self.usual_share = usual_share
        self.stock = [source.one() for _ in range(self.rng.choice([4, 12, 40]))]

    def burst(self, is_fresh):
        if self.rng.random() > 0.3:
            return [self.source.one()]
        phrase = self.rng.choice(self.stock)
        is_usual = self.rng.random() < self.usual_share
        return [phrase if is_usual else example(phrase.text, self.another_label(phrase.label))]


class NearCopies(World):
    """Each customer sends one text several times, with another order number or name under it, and perhaps a slip."""

    def __init__(self, source):
        super().__init__(source)
        self.copies = self.rng.choice([[8], [2, 3], [1, 1, 1, 2, 5, 12]])
        orders, names = [f"order {number}" for number in range(1000, 10_000)], [f"regards {name}" for name in NAMES]
        self.endings = self.rng.choice([orders, names])
        self.slips = self.rng.choice([0, 0, 0.5])

    def burst(self, is_fresh):
        first = self.source.one()
        if is_fresh and isinstance(self.source, RealTexts):
            # A text that is the same in every world is embedded only once.
            return [example(f"{first.text} {random.Random(first.text).choice(self.endings)}", first.label)]
        endings = self.rng.choices(self.endings, k=1 if is_fresh else self.rng.choice(self.copies))
        return [example(f"{self.typed(first.text)} {ending}", first.label) for ending in endings]

    def typed(self, text):
        if self.rng.random() >= self.slips:
            return text
        lost = self.rng.randrange(len(text))
        return text[:lost] + text[lost + 1 :]


class Groups(World):
    """Each source has words of its own, prefers some labels, and may use the cues far less reliably than the others."""

    has_groups = True

    def __init__(self, source, size):
        super().__init__(source)
        self.group_size = max(size // self.rng.choice([4, 12, 60, 300]), 2)
        self.count = 0

    def burst(self, is_fresh):
        rng, tickets = self.rng, self.source
        self.count += 1
        common = rng.sample(tickets.common, 25)
        shares = [rng.gammavariate(1, 1) for _ in tickets.labels]
        sure = 0.3 if rng.random() < 0.1 else 0.95
        labels = rng.choices(tickets.labels, shares, k=1 if is_fresh else self.group_size)
        group = f"source {self.count}"
        return [example(tickets.text(label, sure=sure, common=common), label, group) for label in labels]


class Flipped(World):
    has_wrong_labels = True

    def burst(self, is_fresh):
        row = self.source.one()
        return [row._replace(label=self.another_label(row.label)) if self.rng.random() < FLIPPED else row]


class Taught(World):
    """Its teacher slips now and then. It also misreads some cues every time, and a model learns that from it."""

    has_a_teacher = True

    def __init__(self, source):
        super().__init__(source)
        self.misread = {}
        for label, cues in source.cues.items():
            self.misread |= dict.fromkeys(cues[: len(cues) // 12], self.another_label(label))

    def teachers_label(self, row):
        if self.rng.random() < TEACHERS_SLIPS:
            return self.another_label(row.label)
        return next((self.misread[word] for word in row.text.split() if word in self.misread), row.label)


class HiddenSignal(World):
    """Every label is right, but in many texts nothing that the model reads decides it."""

    def __init__(self, source):
        super().__init__(source)
        self.hidden = self.rng.choice([0.3, 0.6])

    def burst(self, is_fresh):
        row = self.source.one()
        return [example(self.source.text(), row.label) if self.rng.random() < self.hidden else row]


class SeveralLabels(World):
    """Three labels are common, and three have about one to three rows."""

    multi_label = True

    def __init__(self, source, size):
        super().__init__(source)
        self.shares = [0.35, 0.3, 0.15, *(rows / size for rows in (1.5, 2, 3))]
        self.metric = self.rng.choice(["macro_f1", "micro_f1"])

    def burst(self, is_fresh):
        labels = zip(self.source.labels, self.shares, strict=True)
        chosen = tuple(label for label, share in labels if self.rng.random() < share)
        return [example(self.source.text(*chosen), chosen)]


class Emotions(World):
    multi_label = True


def rare_labels(rng, size):
    return World(Tickets(rng, 0.9, [0.4, 0.3, 0.3, *(rows / size for rows in (2, 4, 10))]))


def of_scores(world):
    world.has_scores, world.metric = True, "spearman"
    return world


def imbalance(rng, size):
    world = World(Tickets(rng, rng.choice([0.6, 0.85]), rng.choice([[9, 1], [20, 3, 1]])))
    world.metric = rng.choice(["macro_f1", "macro_f1", "accuracy"])
    return world


def intents(rng, data):
    """Each class is a few of CLINC150's intents."""
    by_intent = _intents(data)
    classes = rng.choice([3, 6, 10])
    chosen = rng.sample(sorted(by_intent), 40)
    rows = [example(text, f"class_{at % classes}") for at, name in enumerate(chosen) for text in by_intent[name]]
    return RealTexts(rng, rows)


def emotions(rng, data):
    """Five of GoEmotions' labels, on the comments that have one of those and about as many that have none."""
    chosen = {str(label) for label in rng.sample(range(27), 4)} | {"0"}
    rows = [example(text, tuple(sorted(chosen & labels))) for text, labels in _emotions(data)]
    labelled, others = [row for row in rows if row.label][:3000], [row for row in rows if not row.label]
    return RealTexts(rng, (labelled + others)[:6000])


def sentiment(rng, data):
    """Each comment of GoEmotions that has one label, as positive, negative or neither."""
    positive, negative = {0, 1, 4, 5, 8, 13, 15, 17, 18, 20, 21, 23}, {2, 3, 9, 10, 11, 12, 14, 16, 19, 24, 25}
    names = dict.fromkeys(map(str, positive), "positive") | dict.fromkeys(map(str, negative), "negative")
    rows = [example(text, names.get(min(labels), "neither")) for text, labels in _emotions(data) if len(labels) == 1]
    return RealTexts(rng, rows)


@cache
def _intents(data):
    splits = json.loads(Path(data, "clinc150/data_full.json").read_text())
    by_intent = {}
    for text, intent in (*splits["train"], *splits["val"], *splits["test"]):
        by_intent.setdefault(intent, []).append(text)
    return dict(sorted(by_intent.items())[::2])


@cache
def _emotions(data):
    comments = pd.read_csv(Path(data, "goemotions/train.tsv"), sep="\t", header=None, quoting=3, nrows=16_000)
    return [(text, set(labels.split(","))) for text, labels in zip(comments[0], comments[1], strict=True)]


@dataclass(frozen=True)
class Kind:
    make: Callable
    """Takes a generator of random numbers, the number of rows, and the folder of the real texts."""
    is_real: bool = False
    """Real texts get the probe too, so that there is a choice to make."""
    is_picked: bool = False
    """Its rows come from the sheets of `rungway label`."""
    only_size: int | None = None
    most_seeds: int | None = None

    def size(self, seed):
        if self.only_size:
            return self.only_size
        sizes = SIZES_OF_REAL_TEXTS if self.is_real else SIZES
        return sizes[seed % len(sizes)]

    def world(self, name, seed, data):
        return self.make(random.Random(f"{name} {seed}"), self.size(seed), data)


KINDS = {
    "plain": Kind(lambda rng, size, data: World(Tickets(rng, rng.choice([0.55, 0.75, 0.95])))),
    "repeats": Kind(lambda rng, size, data: Repeats(Tickets(rng, 0.9))),
    "near-copies": Kind(lambda rng, size, data: NearCopies(Tickets(rng, rng.choice([0.55, 0.85])))),
    "groups": Kind(lambda rng, size, data: Groups(Tickets(rng, 0.9), size)),
    "rare-labels": Kind(lambda rng, size, data: rare_labels(rng, size)),
    "several-labels": Kind(lambda rng, size, data: SeveralLabels(Tickets(rng, 0.95, [1] * 6), size)),
    "imbalance": Kind(lambda rng, size, data: imbalance(rng, size)),
    "flipped": Kind(lambda rng, size, data: Flipped(Tickets(rng, 0.9))),
    "hidden-signal": Kind(lambda rng, size, data: HiddenSignal(Tickets(rng, 0.9))),
    "no-signal": Kind(lambda rng, size, data: World(Tickets(rng, 0))),
    "scores": Kind(lambda rng, size, data: of_scores(World(Reviews(rng)))),
    "scores-near-copies": Kind(lambda rng, size, data: of_scores(NearCopies(Reviews(rng)))),
    "picked": Kind(lambda rng, size, data: World(Tickets(rng, rng.choice([0.75, 0.95]))), is_picked=True),
    # A sheet asks about each text once, so its copies have one label.
    "picked-repeats": Kind(lambda rng, size, data: Repeats(Tickets(rng, 0.9), usual_share=1), is_picked=True),
    "picked-imbalance": Kind(lambda rng, size, data: imbalance(rng, size), is_picked=True),
    "picked-several-labels": Kind(
        lambda rng, size, data: SeveralLabels(Tickets(rng, 0.95, [1] * 6), size), is_picked=True
    ),
    "taught": Kind(lambda rng, size, data: Taught(Tickets(rng, 0.95)), is_picked=True),
    "intents": Kind(lambda rng, size, data: World(intents(rng, data)), is_real=True),
    "intents-near-copies": Kind(lambda rng, size, data: NearCopies(intents(rng, data)), is_real=True),
    "intents-flipped": Kind(lambda rng, size, data: Flipped(intents(rng, data)), is_real=True),
    "intents-picked": Kind(lambda rng, size, data: World(intents(rng, data)), is_real=True, is_picked=True),
    "emotions": Kind(lambda rng, size, data: Emotions(emotions(rng, data)), is_real=True),
    # Only here are the rows enough for fine-tuning to be advised, and buying that takes minutes.
    "sentiment": Kind(lambda rng, size, data: World(sentiment(rng, data)), is_real=True, only_size=4000, most_seeds=4),
}
