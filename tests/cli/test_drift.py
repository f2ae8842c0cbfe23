"""`rungway drift`, and the two commands that it ends with."""

import re
import shlex

import openpyxl
import pytest

from tests.ladder.helpers import ship
from tests.support import labelled_rows, scored_rows, write_csv


@pytest.mark.parametrize(("rows_of", "data"), [(labelled_rows, {}), (scored_rows, {"scores": True})])
def test_the_commands_that_it_ends_with_settle_whether_the_model_does_worse(project, rows_of, data):
    model = ship(project.root, "run", rows_of(400), rungs=["classical-floor"], data=data)[1].path / "ship"
    write_csv(project.root / "alike.csv", rows_of(300, seed=1))
    assert "No change shows in the 300 texts." in project.run("drift", model, "alike.csv").stdout

    labels = {f"{text} zebra quartz": label for text, label in rows_of(300, seed=1)}
    write_csv(project.root / "this month.csv", enumerate(labels), ["id", "what they wrote"])
    said = project.run("drift", model, "this month.csv", "--text-column", "what they wrote", expect=1).stdout
    assert "differ from the training rows" in said
    _, *label = shlex.split(said.strip().splitlines()[-1])
    _, *evaluate = shlex.split(re.search("`(rungway evaluate .*)`", said)[1])
    project.run(*label)

    book = openpyxl.load_workbook(sheet := project.root / "drift-check.xlsx")
    header, *rows = book.worksheets[0].iter_rows()
    columns = {cell.value: place for place, cell in enumerate(header)}
    for row in rows:
        row[columns["label"]].value = labels[row[columns["what they wrote"]].value]
    book.save(sheet)
    scored = project.json(*evaluate)
    assert scored["rows"] == len(rows)
    assert scored["metrics"]["spearman" if data else "accuracy"] > 0.8
