"""What the pages show of a shipped model, with and without a decision rule."""

import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rungway.jobs.run import Run
from rungway.reports.charts import rule_chart
from rungway.reports.pages import write_project_page
from tests.ladder.helpers import hard_rows, ship, train, with_rule
from tests.ladder.pages import BUDGET, Page, command_run, run_page
from tests.support import Project, write_csv


@pytest.fixture(scope="module")
def shipped_project(tmp_path_factory):
    root = tmp_path_factory.mktemp("shipped")
    rows = [(text, "<b>spam" if label == "NA" else "ham") for text, label in hard_rows(600)]
    ship(root, "mail", rows, rungs=["classical-floor"])
    return root


@pytest.fixture
def mail(shipped_project, tmp_path):
    """A run that has shipped a model of two classes, which makes mistakes."""
    return Run.open(shutil.copytree(shipped_project, tmp_path / "project"), "mail")


def test_a_row_on_which_the_model_abstained_is_no_mistake(mail):
    with_rule(mail.path, max_abstain=0.3)
    path = mail.path / "ship/predictions.parquet"
    table = pq.read_table(path)
    rows = table.to_pylist()
    answered = [row for row in rows if not row["abstained"]]
    wrong = sum(row["label"] != row["prediction"] for row in answered)
    assert 1 < wrong < sum(row["label"] != row["prediction"] for row in rows)
    page = run_page(mail)
    assert f"The model abstained on {len(rows) - len(answered)} test rows" in page["errors"]
    assert f"{wrong} of {len(answered)} test predictions are wrong" in page["errors"]
    assert sum(int(count) for row in page.rows("errors")[2:4] for count in row[1:3]) == len(answered)

    pq.write_table(table.drop_columns("abstained").append_column("abstained", pa.array([True] * len(rows))), path)
    of_the_shipped_model = run_page(mail)["errors"].partition(" What classical-floor")[0]
    assert of_the_shipped_model.endswith(f"abstained on {len(rows)} test rows, which this section leaves out.")


def test_the_section_on_the_rule_says_what_was_asked_and_of_which_label(mail):
    assert "take “<b>spam” as the positive label" in run_page(mail)["rule"]
    with_rule(mail.path, max_fpr=0.05, min_precision=0.7, positive="ham")
    section = run_page(mail)["rule"]
    bounds = "a precision of at least 70% and a false-positive rate of at most 5%"
    assert f"The rule was asked for {bounds} for the label “ham”. The curves of recall take “ham”" in section
    assert section.count("the ranges are 95% intervals.") == 1
    with_rule(mail.path, max_abstain=0.1)
    assert "The rule was asked for abstentions on at most 10% of texts." in run_page(mail)["rule"]


def test_the_roc_gives_most_of_its_width_to_low_false_positive_rates():
    svg = rule_chart("roc", [[0, 0, 0.002, 0.05, 1], [0, 0.3, 0.6, 0.9, 1]], None)
    ticks = {text: float(x) for x, text in re.findall(r'text-anchor: middle[^>]* x="([\d.]+)"[^>]*>([\d.]+%)<', svg)}
    assert list(ticks) == ["0%", "0.1%", "1%", "10%", "100%"]
    assert ticks["10%"] - ticks["0%"] > 2 * (ticks["100%"] - ticks["10%"])


def test_a_model_that_its_rule_has_made_worse_is_shown_with_it_and_is_not_the_best(mail):
    report = write_project_page(mail.project, BUDGET)
    assert "The best model for mail.csv is the shipped" in Page(report)["top"]
    Project(mail.project).run("threshold", "mail", "--max-fpr", "0.02", "--positive", "<b>spam")
    page = Page(report)
    assert "The best model for mail.csv is classical-floor of run mail" in page["top"]
    assert "It has no decision rule" in page["top"]
    rule = "Rule: a false-positive rate of at most 2% for the label “<b>spam”"
    best, ruled = page.rows("comparison-1")[1:]
    assert (best[0], ruled[0].partition(", ")[2]) == ("classical-floor mail", f"shipped mail {rule}")
    assert rule in page["runs"]
    assert "b" not in page.tags

    with_rule(mail.path, max_abstain=0.1)
    top = Page(write_project_page(mail.project, BUDGET))["top"]
    assert re.search("is the shipped .* Its decision rule was asked for abstentions on at most 10% of texts", top)


def test_two_test_sets_of_one_file_have_different_names(mail):
    data = {"train": str(mail.project / "mail.csv")}
    write_csv(mail.project / "mail.csv", hard_rows(90))
    train(mail.project, "later", hard_rows(90), rungs=["classical-floor"], data=data)
    page = Page(write_project_page(mail.project, BUDGET))
    for number, run_id in enumerate(("later", "mail"), start=1):
        assert f"For mail.csv (the test set of run {run_id}), it is" in page["top"]
        assert page[f"comparison-{number}"].startswith(f"Models for mail.csv (the test set of run {run_id})")


def test_a_page_links_to_the_sections_that_it_has(mail):
    of_a_ladder = ["#ship", "#rule", "#advice", "#quality", "#training", "#errors", "#time", "#spend", "#about"]
    assert [anchor for anchor in run_page(mail).anchors if anchor in of_a_ladder] == of_a_ladder
    assert run_page(command_run(mail.project, "own")).anchors == ["#time", "#spend", "#about"]

    train(mail.project, "<h2>&", hard_rows(90), rungs=["classical-floor"])
    page = Page(write_project_page(mail.project, BUDGET))
    assert page.anchors == ["#comparison-1", "#comparison-2", "#runs", "#time", "#spend"]
    assert page["nav"].startswith("Models for <h2>&.csv Models for mail.csv 3 runs")
