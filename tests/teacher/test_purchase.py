"""Which rows a budget buys, and what their labels may then be used for."""

from collections import Counter
from decimal import Decimal

import pytest

from rungway.data.dataset import load_dataset
from rungway.data.errors import DataError
from rungway.data.sheets.writing import write_sheet
from rungway.errors import ConfigError
from rungway.ladder.earlier import stored_splits
from rungway.ladder.in_memory import fit_in_memory
from rungway.ladder.record import training_of
from rungway.ladder.rows import stored_rows, stored_teachers_labels
from rungway.ladder.taught import draft_ladder
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.models.audit import audit_labels
from rungway.models.labelling.batch import next_batch
from rungway.teacher.work import LabelWork
from tests.labelling.helpers import CLASSES, tickets, write_rows
from tests.support import paired_rows, tagged_rows, write_csv


def make_it_err(shop, every=5):
    """Gives the texts for which the teacher names the next class."""
    wrong = {text: CLASSES[CLASSES.index(label) - 1] for text, label in shop.rows[::every]}
    shop.host.labels |= wrong
    return wrong


def label_by_hand(shop, name, count):
    config = shop.config()
    dataset = load_dataset(config.data, rows_to_pick=count)
    batch = next_batch(dataset, config, config.rungs, count, config.data.split_seed, None)
    write_sheet(shop.root / name, batch.questions, dataset, config.data, batch.classes)
    rows = [row | {"label": dict(shop.rows)[row["text"]]} for row in shop.sheet(name)]
    write_rows(shop.root / name, rows)
    return rows


def fit(shop, **flags):
    config = shop.config(metric="accuracy", **flags)
    return fit_in_memory(load_dataset(config.data), config)


def test_a_cap_that_does_not_reach_every_row_buys_picked_ones_and_is_nearly_used_up(shop):
    shop = shop(tickets(900, shares=(30, 10, 1)))
    results = shop.label(cap="0.03")
    sheet = shop.sheet()
    assert Decimal("0.028") < shop.host.bill <= shop.booked() <= Decimal("0.03")
    assert (results["capped"], results["unasked_rows"]) == (True, 900 - len(sheet))
    reasons = Counter(row["picked"] for row in sheet)
    assert reasons["unsure"] > reasons["random"] >= len(sheet) / 6
    rare = [
        sum(label == "refund" for label in labels) / len(labels)
        for labels in ([row["label"] for row in sheet], dict(shop.rows).values())
    ]
    assert rare[0] > 2 * rare[1]
    in_the_draw = [row.text for row in shop.draft().pool.rows.values()]
    assert {row["text"] for row in sheet if row["picked"] == "random"} == set(in_the_draw[: reasons["random"]])


def test_no_answer_is_bought_twice_whatever_becomes_of_the_sheet_or_the_file(shop):
    shop = shop([*tickets(100), *tickets(100)[:10]])
    assert shop.label(rows=30)["rows"] == 30
    assert shop.label(rows=30)["api_calls"] == 0
    (shop.root / "labels" / "teacher.csv").unlink()
    shop.rows = [*tickets(5, seed=1), *reversed(shop.rows)]
    shop.host.labels = dict(shop.rows)
    shop.give_labels_to(0)
    assert shop.label("again.xlsx")["api_calls"] == 75
    assert set(shop.host.billed.values()) == {1}
    assert len(shop.dataset(labels="again.xlsx").train) == 115


def test_rows_in_the_sheets_are_not_bought_again_where_the_store_is_lost(shop):
    shop = shop(tickets(60))
    del shop.host.labels[shop.rows[0][0]]
    work = shop.draft()
    shop.finish(work)
    work.pool.store.path.unlink()
    assert shop.label("labels/2.csv", labels="labels")["api_calls"] == 0


def test_a_damaged_store_buys_nothing(shop):
    shop = shop(tickets(5))
    work = shop.draft()
    shop.finish(work)
    work.pool.store.path.write_bytes(b"not a database" * 100)
    with pytest.raises(LedgerError, match="move it away"):
        shop.label()


def test_a_sheet_that_somebody_has_edited_is_not_replaced(shop):
    shop = shop(tickets(20))
    shop.label(rows=10)
    first, *others = shop.sheet()
    write_rows(shop.root / "labels/teacher.csv", [first | {"label": "refund", "source": ""}, *others])
    with pytest.raises(DataError, match="holds 10 answers"):
        shop.label()


@pytest.mark.parametrize(("cap", "rows"), [("0", None), ("0.0001", None), ("0.005", 100)])
def test_a_cap_that_leaves_nothing_or_less_than_was_asked_for_is_an_error(shop, cap, rows):
    shop = shop(tickets(200))
    with pytest.raises(BudgetError, match=r"No room for another call: the run's cap .*--cap USD"):
        shop.label(cap=cap, rows=rows)
    assert shop.host.bill <= Decimal(cap)
    assert rows is None or len(shop.sheet()) == shop.host.billed.total() > 0


@pytest.mark.parametrize("times", [1, 10])
def test_the_plan_goes_by_the_texts_lengths_and_sends_nothing(shop, times):
    shop = shop(
        [(" ".join([text] * times), label) for text, label in tickets(60)], count_tokens=lambda text: len(text) // 4
    )
    work = shop.draft(cap="1")
    plan = work.calls_plan(shop.controller)
    assert shop.host.requests == []
    assert f"sends up to 60 texts to stand-in at {shop.host.url[7:-3]}" in str(plan)
    assert "at most $1.00" in str(plan)
    shop.finish(work)
    assert float(plan.expected_usd) == pytest.approx(float(shop.host.bill), rel=0.25)


def test_a_free_teacher_on_another_machine_still_needs_consent(shop):
    shop = shop(tickets(5))
    plans = [
        shop.draft(teacher_price="0,0", teacher_url=url).calls_plan(shop.controller)
        for url in (shop.host.url, "http://box.invalid/v1")
    ]
    assert [plan.needs_consent for plan in plans] == [False, True]


def test_long_texts_are_cut_and_the_plan_says_so(shop):
    shop = shop([("word " * 2000, "billing"), *tickets(3)])
    work = shop.draft()
    assert "first 4,000 characters of 1 longer text" in " ".join(work.calls_plan(shop.controller).notes)
    shop.finish(work)
    assert max(map(len, shop.host.billed)) <= 4000


def test_several_labels_and_none_of_them_come_back_from_the_sheet(shop):
    shop = shop([(text, list(labels)) for text, labels in tagged_rows(40)])
    shop.project.write("classes.txt", "NA\n01\n1.0")
    shop.label(multi_label=True)
    assert {(row.text, row.label) for row in shop.dataset(multi_label=True).train} == set(tagged_rows(40))


def test_both_texts_of_a_pair_are_shown(shop):
    pairs = paired_rows(30)
    shop = shop([(f"{first}\n\nText, second part:\n{second}", label) for first, second, label in pairs])
    rows = [(first, second, label * (place < 15)) for place, (first, second, label) in enumerate(pairs)]
    write_csv(shop.root / "pool.csv", rows, ["text", "other", "label"])
    shop.label(classes=None, pair_column="other")
    assert {(row["text"], row["other"], row["label"]) for row in shop.sheet()} == set(pairs[15:])


def test_a_teacher_needs_classes(shop):
    with pytest.raises(ConfigError, match="List them with --classes FILE"):
        shop(tickets(5)).draft(classes=None)


def test_the_examples_are_the_most_similar_rows_and_never_test_rows_or_their_near_copies(shop):
    rows = tickets(160)
    shop = shop(rows)
    shop.give_labels_to(100)
    test = [*tickets(30, seed=1), (f"{rows[0][0]} please", rows[0][1])]
    write_csv(shop.root / "test.csv", test)
    shop.label(test="test.csv")
    assert shop.examples_shown() <= {text for text, _ in rows[1:100]}
    nearest = [
        (body["messages"][-2]["content"], shop.host.labels[shop.host.text_of(body)]) for body in shop.host.paid_for
    ]
    assert sum(shown == truth for shown, truth in nearest) >= 55
    assert {len(body["messages"]) for body in shop.host.paid_for} == {22}


@pytest.mark.parametrize("labelled", [30, 120])
def test_no_row_that_was_an_example_scores_a_model(shop, labelled):
    shop = shop(tickets(300))
    shop.give_labels_to(labelled)
    run = shop.teach().run
    training = training_of(run)
    rows = stored_rows(run.path, training).dataset.rows
    scored = {place for place, row in enumerate(rows) if not row.only_trains}
    assert {row for split in stored_splits(run) for row in (*split.validation, *split.test)} <= scored
    assert len(shop.examples_shown()) >= 25
    assert shop.examples_shown().isdisjoint(rows[row].text for row in scored)
    assert training.scores_are_agreement == (labelled == 30)
    if labelled == 120:
        assert len(scored) >= 45
        assert stored_teachers_labels(run.path) == {row: rows[row].label for row in scored}


def test_a_second_purchase_leaves_the_rows_that_score(shop):
    shop = shop(tickets(300))
    shop.give_labels_to(60)
    shop.label(rows=100)
    scoring = {row.text for row in shop.dataset().train if not row.only_trains}
    shop.label("labels/more.csv", labels="labels")
    assert {row.text for row in shop.dataset().train if not row.only_trains} == scoring
    assert 20 <= len(scoring) < 60


def test_rows_that_an_earlier_sheet_picked_are_random_once_the_draw_has_reached_them(shop):
    shop = shop(tickets(300))
    shop.label(rows=100)
    assert shop.dataset().picked_rows == 80
    shop.label("labels/more.csv", labels="labels")
    assert shop.dataset().picked_rows == 0


def test_a_cap_too_small_for_the_teachers_share_names_the_runs_cap(shop):
    shop = shop(tickets(20))
    shop.project.configure(compute=[{"provider": "local", "hourly_rate_usd": 1}])
    with pytest.raises(BudgetError, match=r"teacher's share of the cap .*--cap USD"):
        shop.teach(cap="0.001")


def test_beside_paid_machines_the_labels_leave_a_part_of_the_cap_and_some_go_to_the_test_rows(shop):
    shop = shop(tickets(700))
    shop.project.configure(compute=[{"provider": "local", "hourly_rate_usd": 1}])
    write_csv(shop.root / "test.csv", tickets(100, seed=1))
    shop.host.labels |= dict(tickets(100, seed=1))
    run = shop.teach(cap="0.04", test="test.csv").run
    assert Decimal("0.028") < shop.booked() <= Decimal("0.03")
    assert 30 < len(stored_teachers_labels(run.path)) < 100


def test_a_promise_on_a_teachers_labels_is_refused_before_anything_is_bought(shop):
    with pytest.raises(ConfigError, match="Nothing can be promised on a teacher's labels"):
        draft_ladder(shop(tickets(50)).run(min_precision=0.9))


def test_scores_on_a_teachers_labels_are_agreement_and_promise_nothing(shop, tmp_path):
    shop = shop(tickets(400))
    shop.label()
    model, summary = fit(shop, min_precision=0.8)
    assert summary["agreement"]
    assert "Agreement with the teacher: accuracy" in summary["verdict"]
    assert "nothing can be promised" in summary["ship"]["rule"]["shortfall"]
    assert (summary["ship"]["offered_rules"], summary["teacher"]["metrics"]) == ([], None)
    model.write(tmp_path / "model")
    assert (
        "400 rows are model-labelled, by `stand-in`. Its scores are agreement"
        in (tmp_path / "model/README.md").read_text()
    )

    _, of_the_sheet_alone = fit(shop, data="labels/teacher.csv", labels="")
    assert of_the_sheet_alone["agreement"]


def test_a_persons_random_rows_score_the_model_and_its_teacher(shop):
    shop = shop(tickets(500))
    wrong = make_it_err(shop)
    silent = [text for text, _ in shop.rows[1::25]]
    for text in silent:
        del shop.host.labels[text]
    shop.label()
    by_hand = label_by_hand(shop, "labels/1.csv", 150)
    assert {(row["picked"], row["suggested"]) for row in by_hand} == {("random", "")}

    _, summary = fit(shop)

    teacher = summary["teacher"]
    right = sum(row["text"] not in {*wrong, *silent} for row in by_hand)
    assert not summary["agreement"]
    assert (teacher["test_rows"], summary["ship"]["test_rows"]) == (150, 150)
    assert teacher["metrics"]["accuracy"] == pytest.approx(right / 150)
    assert teacher["usd_per_1000_texts"] == pytest.approx(2 * float(shop.host.bill))
    assert teacher["break_even_texts"] == 500
    assert "The model beats it" in summary["verdict"]
    assert summary["ship"]["offered_rules"]


def test_an_audit_lists_the_teachers_mistakes_and_corrections_never_pass_for_random_rows(shop):
    shop = shop(tickets(300))
    wrong = make_it_err(shop, every=10)
    shop.label()
    config = shop.config()
    audit_labels(config.data, config.rungs, config, shop.root / "labels/1.csv")
    suspects = shop.sheet("labels/1.csv")[:30]
    assert len({row["text"] for row in suspects} & wrong.keys()) >= 27
    assert {(row["source"], row["old_source"]) for row in suspects} == {("", "stand-in")}
    write_rows(shop.root / "labels/1.csv", [row | {"label": dict(shop.rows)[row["text"]]} for row in suspects])
    in_place = [row | {"source": ""} if place < 40 else row for place, row in enumerate(shop.sheet())]
    write_rows(shop.root / "labels/teacher.csv", in_place)
    assert shop.dataset().teacher.scores_are_agreement
    assert "rows that a person has corrected, which inflates them" in fit(shop)[1]["verdict"]

    drawn = {row["text"] for row in label_by_hand(shop, "labels/2.csv", 100)}
    assert drawn == {row["text"] for row in in_place[:100]}
    assert {row.text for row in shop.dataset().train if not row.only_trains} == drawn


def test_no_correction_changes_the_teachers_score_or_the_rows_that_give_it(shop):
    shop = shop(tickets(300))
    wrong = make_it_err(shop)
    shop.label()
    rows = label_by_hand(shop, "labels/1.csv", 300)
    write_rows(shop.root / "labels/1.csv", [*rows[:60], *(row | {"label": ""} for row in rows[60:])])

    def judged_by():
        dataset = shop.dataset()
        return {dataset.rows[row].text: label for row, label in dataset.teachers_labels.items()}

    before = judged_by()
    assert before == {row["text"]: shop.host.labels[row["text"]] for row in rows[:60]}
    truth = dict(shop.rows)
    config = shop.config()
    audit_labels(config.data, config.rungs, config, shop.root / "labels/2.csv")
    write_rows(shop.root / "labels/2.csv", [row | {"label": truth[row["text"]]} for row in shop.sheet("labels/2.csv")])
    assert judged_by() == before

    (shop.root / "labels/2.csv").unlink()
    write_rows(shop.root / "labels/teacher.csv", [row | {"label": truth[row["text"]]} for row in shop.sheet()])
    assert judged_by() == before
    assert {(row.label, row.teacher) for row in shop.dataset().train if row.text in wrong} == {
        (label, "") for label in CLASSES
    }


def test_a_sheet_for_other_data_or_in_no_folder_is_refused_before_anything_is_bought(shop):
    shop = shop(tickets(10))
    shop.label()
    write_csv(shop.root / "other.csv", [[text] for text, _ in tickets(5, seed=1)], ["text"])
    with pytest.raises(DataError, match="holds 10 answers"):
        shop.draft(data="other.csv")
    with pytest.raises(DataError, match="cannot be written"):
        shop.draft("other.csv/sheet.csv")


def test_with_every_row_labelled_the_plan_has_just_the_test_rows(shop):
    shop = shop(tickets(100))
    shop.give_labels_to(100)
    assert draft_ladder(shop.run()).calls_plan(shop.controller).rows == 20
    shop.teach()
    assert shop.host.billed.total() == 20
    assert not draft_ladder(shop.run()).calls_plan(shop.controller).needs_consent


def test_with_a_test_file_the_scores_are_true_and_still_nothing_is_promised(shop):
    shop = shop(tickets(300))
    shop.label()
    write_csv(shop.root / "test.csv", tickets(50, seed=1))
    _, summary = fit(shop, test="test.csv", min_precision=0.8)
    assert not summary["agreement"]
    assert "model-labelled" in summary["ship"]["rule"]["shortfall"]


def test_a_sheet_for_a_row_that_has_gone_still_reads(shop):
    shop = shop(tickets(30))
    shop.label()
    write_csv(shop.root / "pool.csv", [(text, "") for text, _ in shop.rows[2:]])
    assert len(shop.dataset().train) == 28


def test_a_run_may_not_be_resumed_with_another_teacher(shop):
    work = shop(tickets(5)).draft()
    with pytest.raises(ConfigError, match="its teacher is stand-in"):
        LabelWork(work.run).admit({"teacher": {"model": "another"}})
