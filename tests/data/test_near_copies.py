"""Which texts are near copies of each other."""

import random

import pytest

from rungway.data.dataset import families_in, load_dataset
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.split_notes import split_notes
from rungway.data.splits import make_splits
from tests.data.test_splits import dataset_of
from tests.labelling import helpers
from tests.support import write_csv
from tests.truth.worlds import NAMES, Tickets

SIGNATURE = (
    "kind regards, the support team. This message is confidential and may be privileged. If you have received it in "
    "error, please delete it and tell the sender at once."
)


def families(rows):
    return families_in([Row(text, label, None, "") for text, label in rows]).tolist()


def tickets(count):
    source = Tickets(random.Random(0), 0.9, [1, 1, 1])
    return [source.one()[:2] for _ in range(count)]


@pytest.mark.parametrize(
    ("one", "other", "are_copies"),
    [
        ("Where is order 1234?", "where is order 98-B7", True),
        ("Login failed at 12:01:44 from 10.0.0.7 for admin", "Login failed at 23:59:01 from 10.2.9.1 for admin", True),
        ("Dear Ana, your parcel has left our depot today", "Dear Tom, your parcel has left our depot today", True),
        ("我的订单已经过了一个星期还没有发货请尽快处理", "我的订单已经过了两个星期还没有发货请尽快处理", True),
        ("मेरा ऑर्डर अभी तक नहीं आया है कृपया जल्दी भेजें", "मेरा ऑर्डर अभी तक नहीं आया है कृपया जल्दी भेजें धन्यवाद", True),
        ("I was charged twice for the same order", "I was chargd twice for the same order", True),
        ("I was charged twice for the same order", "Any news?\n> I was charged twice for the same order", True),
        ("Where is my order?", "Where is the nearest shop?", False),
        ("error 404", "error 500", False),
        ("😀", "😡", False),
    ],
)  # fmt: skip
def test_what_counts_as_a_near_copy(one, other, are_copies):
    first, second = families([(one, "a"), (other, "a")])
    assert (first == second) == are_copies


@pytest.mark.parametrize("copies", [8, 60])
def test_each_customers_texts_are_one_family(copies):
    rng = random.Random(0)
    rows = [(f"{text} from {rng.choice(NAMES)} {n}", label) for text, label in tickets(50) for n in range(copies)]
    found = families(rows)
    assert found == [found[first] for first in range(0, len(rows), copies) for _ in range(copies)]
    assert len(set(found)) == 50


@pytest.mark.parametrize(
    "has_it", [lambda n, label: True, lambda n, label: n % 4 == 0, lambda n, label: label == "class_0"]
)
def test_a_signature_does_not_make_texts_copies(has_it):
    rows = [(f"{text} {SIGNATURE * 2 * has_it(n, label)}", label) for n, (text, label) in enumerate(tickets(300))]
    assert len(set(families(rows))) > 290


@pytest.mark.parametrize("other_label", ["usual", "rare"])
def test_a_family_outlives_a_wrong_label_and_needs_no_second_label(other_label):
    family = [(f"please send my parcel to the depot, order {n}", "usual") for n in range(30)]
    others = [(text, "usual" if n % 20 else other_label) for n, (text, _) in enumerate(tickets(400))]
    family[0] = family[0][0], other_label
    assert len(set(families(family + others)[:30])) == 1


def test_texts_that_differ_only_in_the_number_that_decides_their_label_are_no_copies():
    assert len(set(families([(f"the sensor now reads {n} degrees", "ab"[n > 50]) for n in range(100)]))) == 100


def test_near_copies_stay_on_one_side():
    dataset = dataset_of([(f"{text} order {n}", label) for text, label in tickets(100) for n in range(8)])
    for split in make_splits(dataset, DataSettings(), [0]) + make_splits(dataset, DataSettings(folds=3), [0]):
        sides = [{index // 8 for index in side} for side in (split.train, split.validation, split.test)]
        assert sum(map(len, sides)) == 100


def test_one_template_for_each_class_can_be_trained_on_and_is_three_pieces_of_evidence():
    dataset = dataset_of([(f"{text} order {n}", str(at)) for at, (text, _) in enumerate(tickets(3)) for n in range(30)])
    splits = make_splits(dataset, DataSettings(), [0])
    assert (len(splits[0].test), len(set(dataset.clusters))) == (18, 3)
    assert "near copies of only 3 texts" in split_notes(dataset, DataSettings(), splits)[0]


def test_a_test_file_changes_no_family_of_the_training_rows():
    words = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen".split()  # noqa: SIM905
    train = [(" ".join(words[:10]), "a"), (" ".join(words[4:]), "a")]
    first, second, tested = dataset_of(train, [(" ".join(words), "a")]).families
    assert first != second
    assert tested in (first, second)


def test_copies_of_a_few_texts_are_cross_validated_unless_a_split_is_asked_for(tmp_path):
    rows = [(f"{text} order {1000 + copy}", label) for text, label in helpers.tickets(9) for copy in range(8)]
    dataset = load_dataset(DataSettings(train=str(write_csv(tmp_path / "rows.csv", rows))))
    splits = make_splits(dataset, DataSettings(), [0])
    assert (len(splits[0].train), splits[0].test) == (72, [])
    assert "near copies of only 9 texts" in split_notes(dataset, DataSettings(), splits)[-1]
    assert make_splits(dataset, DataSettings(test_fraction=0.25), [0])[0].test
