"""The table of options, and the flags, forms, schedules and files that are made from it."""

import inspect
import json
import runpy
import shutil
import sys
from decimal import Decimal
from types import SimpleNamespace

import pytest
from prefect.exceptions import ParameterTypeError
from prefect.utilities.callables import parameter_schema

from rungway.deployments import ladder, smoke, sweep, train_rung
from rungway.errors import ConfigError
from rungway.flows.parameters import with_form
from rungway.server.edits import Editor
from rungway.server.entries import describe_default_caps, read_entries
from rungway.settings.about import Form
from rungway.settings.loading import flag_layer, load_config
from rungway.settings.schema import ScheduledParameters
from tests.settings.test_config import load
from tests.support import REPOSITORY

TOY_FIELD = """
    toy_rows: Annotated[
        int | None, Field(ge=3), About("Rows to play with.", flag_group=FlagGroup.COLUMNS, forms=DATA_FORMS)
    ] = None
"""
FIND_THE_TOY = """
import json, runpy, sys
from pathlib import Path
import typer
from rungway.cli.app import app
from rungway.cli.new_project import create_project
from rungway.deployments import ladder
from rungway.settings.loading import flag_layer, load_config

command = typer.main.get_command(app).commands["run"]
parsed = command.make_context("run", ["--toy-rows", "5"]).params
config = load_config(Path.cwd(), None, flag_layer(Path.cwd(), toy_rows=parsed["toy_rows"]))
generated = runpy.run_path(sys.argv[1])["current_texts"]()
found = {
    "flag_help": {flag.name: flag.help for flag in command.params}["toy_rows"],
    "setting": config.data.toy_rows,
    "form": ladder.parameters.properties,
    "schedule": config.schedules[0].flow_parameters(),
    "template": create_project(Path("new")).read_text(),
    "generated": {path.name: text for path, text in generated.items()},
}
print(json.dumps(found))
"""


def test_a_new_option_is_one_field(project, tmp_path):
    source = tmp_path / "source"
    for folder in ("rungway", "deployments"):
        shutil.copytree(REPOSITORY / folder, source / folder)
    settings = source / "rungway/data/settings.py"
    settings.write_text(settings.read_text().replace("    split_seed:", f"{TOY_FIELD}    split_seed:"))
    project.env["PYTHONPATH"] = str(source)
    project.configure(schedules=[{"name": "often", "every_minutes": 5, "parameters": {"toy_rows": 7}}])

    done = project.run("-c", FIND_THE_TOY, source / "deployments/generate.py", program=[sys.executable])
    found = json.loads(done.stdout)

    assert (found["flag_help"], found["setting"]) == ("Rows to play with.", 5)
    assert set(found["form"]) == {*ladder.parameters.properties, "toy_rows"}
    assert found["form"]["toy_rows"]["description"] == "Rows to play with."
    assert {"type": "integer", "minimum": 3} in found["form"]["toy_rows"]["anyOf"]
    assert found["schedule"]["toy_rows"] == 7
    assert "  toy_rows: null            # Rows to play with.\n" in found["template"]
    assert found["generated"]["prefect.yaml"].count('toy_rows: "{{ kept.toy_rows }}"') == 3


def test_the_generated_files_are_current():
    texts = runpy.run_path(f"{REPOSITORY}/deployments/generate.py")["current_texts"]()
    for path, text in texts.items():
        assert path.read_text() == text, "Run `make generate`."


@pytest.mark.parametrize(
    ("name", "value"), [("min_precision", 0), ("max_fpr", 0), ("max_abstain", 1), ("gpus", 17), ("seeds", [-1])]
)
def test_the_form_refuses_what_the_settings_refuse(project, name, value):
    with pytest.raises(ConfigError, match=name):
        load(project, "", **{name: value})
    with pytest.raises(ParameterTypeError, match=name):
        ladder.validate_parameters({name: value})


def test_a_schedule_takes_every_parameter_that_is_not_about_one_run(project):
    left_out = set(train_rung.parameters.properties) - set(ScheduledParameters.model_fields)
    assert left_out == {"rung", "project", "run_id", "name", "schedule"}
    text = "schedules: [{name: a, every_minutes: 5, parameters: {unknown_label: other, cap_usd: $2.50, seeds: [1]}}]"
    [schedule] = load(project, text).schedules
    assert schedule.flow_parameters() == {"unknown_label": "other", "cap_usd": 2.5, "seeds": [1], "schedule": "a"}


def test_a_sweep_reads_its_data_as_a_rung_does():
    only_a_rung_has = set(train_rung.parameters.properties) - set(sweep.parameters.properties)
    assert only_a_rung_has == {"seeds", "schedule", "teacher", "teacher_url", "teacher_price"}


def test_a_filled_form_becomes_settings_and_leaves_what_is_empty_to_the_project(project):
    @with_form(Form.SWEEP, ["samples", "cap_usd"])
    def filled(form):
        return form

    form = filled(4, 0, text_column=["a", "b"], label_column=[], multi_label=False, test="", gpus=None, name="first")
    assert (form.name, form.run_id) == ("first", "")
    project.configure(data={"label_column": "tags", "multi_label": True, "test": "test.csv"}, gpus=2)
    config = load_config(project.root, None, flag_layer(project.root, **form.flags))
    assert (config.sweep.samples, config.budget.run_cap, config.data.text_columns) == (4, Decimal(0), ["a", "b"])
    assert (config.data.label_column, config.data.multi_label, config.gpus) == ("tags", True, 2)
    assert config.data.test == str(project.root / "test.csv")


def test_a_stored_value_that_the_form_refuses_does_not_stop_the_deployment_from_being_registered(project):
    editor = Editor(None, load(project, ""), "here")
    stored = SimpleNamespace(parameters={"min_precision": 0, "cap_usd": 2, "seeds": "1,2"})
    assert editor.parameters(read_entries()["ladder"], stored) == {"project": "here", "cap_usd": 2, "seeds": "1,2"}
    assert editor.notes == [
        "ladder/default: min_precision was 0, and is left empty, since the form does not take that."
    ]


def test_the_form_says_what_an_empty_cap_stands_for(project, monkeypatch):
    for flow in (ladder, train_rung, sweep, smoke):
        monkeypatch.setattr(flow, "__signature__", inspect.signature(flow))
    describe_default_caps(load(project, "budget: {run_cap_usd: 9}").budget)
    ladders, smokes = (parameter_schema(flow).properties["cap_usd"] for flow in (ladder, smoke))
    assert "or else $9. " in ladders["description"]
    assert smokes["description"].endswith("or else $5.")
    assert ladders["anyOf"] == ladder.parameters.properties["cap_usd"]["anyOf"]
