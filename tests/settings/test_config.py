from decimal import Decimal

import pytest

from rungway.cli.new_project import create_project
from rungway.errors import ConfigError
from rungway.events import listening
from rungway.settings.loading import flag_layer, load_config
from rungway.settings.project import find_project
from rungway.settings.schema import Settings
from rungway.settings.validation import fields_of
from rungway.settings.yaml_file import read_yaml


def load(project, text, other=None, **flags):
    project.write("rungway.yaml", text)
    config = other and project.write("configs/other.yaml", other)
    return load_config(project.root, config, flag_layer(project.root / "cwd", **flags))


def test_the_template_shows_every_key_at_its_default(tmp_path):
    written = read_yaml(create_project(tmp_path))
    loaded, default = (load_config(root).model_dump() for root in (tmp_path, tmp_path / "none"))
    default["budget"] |= {"run_cap_usd": 125}
    assert loaded == default
    assert set(written) == set(Settings.model_fields)
    assert all(
        set(written[section]) == set(fields_of(fields_of(Settings)[section]))
        for section in ("data", "recipe", "budget")
    )


def test_flags_lie_over_config_which_lies_over_the_project(project):
    own = "data: {train: a.csv, label_column: no}\nseeds: 010\nrecipe: {epochs: 3, learning_rate: 1e-3}"
    other = "data: {test: b.csv}\nrecipe: {epochs: 4}\nbudget: {run_cap_usd: 9}"
    config = load(project, own, other, rungs="lora, classical-floor", cap=0.1)
    assert (config.data.train, config.data.test) == (f"{project.root}/a.csv", f"{project.root}/configs/b.csv")
    assert (config.data.label_column, config.seeds, config.rungs) == ("no", [10], ["classical-floor", "lora"])
    assert (config.recipe.epochs, config.recipe.learning_rate, config.budget.run_cap) == (4, 1e-3, Decimal("0.1"))


def test_only_the_project_sets_its_thresholds(project):
    notes = []
    with listening(lambda event, _: notes.append(event.message)):
        assert load(project, "budget: {hard_cap_usd: 50}", "budget: {hard_cap_usd: 900}").budget.hard_cap_usd == 50
    assert "hard_cap_usd" in notes[0]
    with pytest.raises(ConfigError, match="only from the project's own"):
        load(project, "budget: {hard_cap_usd: 50}", "budget: {hard_cap_usd: 5}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recipe: {epoch: 3}", "unknown key recipe.epoch. Did you mean recipe.epochs?"),
        ("epochs: 3", "Did you mean recipe.epochs?"),
        ("budget: {hard_cap: 3}", "Did you mean budget.hard_cap_usd?"),
        ("budget: {hard_cap_usdd: }", "Did you mean budget.hard_cap_usd?"),
        ("provider: local", "unknown key provider"),
        ("compute: [{provider: local, hourly_usd: 3}]", "Did you mean compute.hourly_rate_usd?"),
        ("compute: [{provider: aws}]", "compute.provider: should be one of local"),
        ("rungs: [loar]", "rungs: should be 'classical-floor', .* not 'loar'"),
        ("recipe: {epochs: 0}", "epochs must be above 0"),
        ("recipe: {learning_rate: nan}", "learning_rate must be above 0"),
        ("budget: {hard_cap_usd: -1}", "budget.hard_cap_usd: should be greater than or equal to 0"),
        ("budget: {soft_cap_usd: 9, hard_cap_usd: 5}", "must not fall"),
        ("budget: {rung_caps_usd: {lorra: 1}}", "names lorra"),
        ("batch_table: {T4: {per_device: 3, grad_accum: 4}}", "must be 32"),
        ("budget: {hard_cap_usd: 5}\nbudget: {period: month}", "line 2: .* budget is set twice"),
        ("data:\n\ttrain: a.csv", "line 2: .* not tabs"),
        ("Budget: {hard_cap_usd: 5}", "unknown key Budget. Did you mean budget?"),
        ("budget:\n  Hard_Cap_USD: 5", "Did you mean budget.hard_cap_usd?"),
        ("budget:\n  hard_cap_usd: 1,500", "budget.hard_cap_usd: '1,500' could be 1500 or 1.500"),
        ("budget:\n  hard_cap_usd: 5 EUR", "budget.hard_cap_usd: '5 EUR' is not a number"),
        ("data: {label_column: \u201ca, b\u201d}", "line 1: .* curly quote"),
        ("seeds: 1\ndata: \u201cin/a.csv\u201d", "line 2: .* curly quote"),
        ("data: {skip_label: [a, \u2018b\u2019]}", "line 1: .* curly quote"),
        ("data:\n\xa0\xa0train: a.csv", "line 2: .* odd space"),
        ("data:\n  label_column:\xa0team", "line 2: .* odd space"),
        ("data:\n  label_column: team\xa0", "line 2: .* odd space"),
        ("data:\n  label_column: team\xa0# ours", "line 2: .* odd space"),
        ("data:\n  label_column: 'team'\u202f", "line 2: .* odd space"),
        (r"data: C:\Users\me\a.csv", "data.train: is a Windows path"),
        (r'data: "C:\temp\new.csv"', "data.train: is a Windows path"),
        (r'data: "C:\Users\me\a.csv"', "line 1: .* write a path with /"),
        (r'data: {train: "data\train.csv"}', "data.train: .* write a path with /"),
        ("data: &a {train: *a}", "line 1: .* inside its own definition"),
        ("seeds: !!int a", "not valid YAML"),
        ("- a list", "expected settings"),
    ],
)
def test_a_mistake_is_named(project, text, message):
    with pytest.raises(ConfigError, match=f"rungway.yaml.*{message}"):
        load(project, text)


def test_a_tab_that_does_not_indent_is_a_space(project):
    config = load(project, "seeds: [1,\t2]\t\n\t\nbudget:\t# ours\n  hard_cap_usd:\t\t500\t# dollars\n")
    assert (config.seeds, config.budget.hard_cap_usd) == ([1, 2], 500)


CLEAN = """\
data:
  train: "in/café.csv"  # ours
  label_column: 'Team: new'
seeds: [1, 2]
compute:
  - {provider: local, hourly_rate_usd: 2.5}
budget:
  hard_cap_usd: 1500
  rung_caps_usd: {lora: 5}
"""
SAME_SETTINGS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "dollars": CLEAN.replace("1500", "$1,500").replace("2.5", "$2.50").replace("lora: 5", "lora: 5 USD"),
    "decimal comma": CLEAN.replace("1500", "1 500,00"),
    "backslashes": CLEAN.replace('"in/café.csv"', r".\in\café.csv"),
    "aliases": CLEAN.replace("{lora: 5}", "{<<: [&a {<<: {lora: 9}, lora: 5}, *a]}"),
}


@pytest.mark.parametrize("name", SAME_SETTINGS)
def test_settings_as_people_type_them_read_like_clean_ones(project, name):
    expected, content = load(project, CLEAN), SAME_SETTINGS[name]
    (project.root / "rungway.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    loaded = load_config(project.root)
    assert Decimal(loaded.compute[0]["hourly_rate_usd"]) == Decimal("2.5")
    assert loaded.model_dump(exclude={"compute", "overrides"}) == expected.model_dump(exclude={"compute", "overrides"})


def test_curly_quotes_and_odd_spaces_may_be_part_of_a_quoted_name_or_a_comment(project):
    text = "# \u201cours\u201d\xa0\ndata: {label_column: '\u201cnew\u201d\xa0team', skip_label: don\u2019t know}"
    data = load(project, text).data
    assert (data.label_column, data.skip_label) == ("\u201cnew\u201d\xa0team", "don\u2019t know")


def test_no_flag_can_set_one_of_the_projects_thresholds(project):
    with pytest.raises(ConfigError, match="unknown key hard_cap_usd"):
        load(project, "budget: {hard_cap_usd: 50}", hard_cap_usd=900)


@pytest.mark.parametrize(("text", "lora"), [("", 60), ("budget:", 60), ("budget: {rung_caps_usd: {lora: 7}}", 7)])
def test_each_rented_rung_has_a_cap_unless_another_is_set(project, text, lora):
    caps = load(project, text, cap="3").budget.rung_caps_usd
    assert caps == load(project, text).budget.rung_caps_usd == load_config(project.root).budget.rung_caps_usd
    assert caps == {"frozen-probe": 40, "lora": lora, "full-ft": 100, "smoke": 5}


def test_a_schedules_paths_are_read_like_any_other(project):
    schedule = "schedules: [{name: nightly, every_minutes: 60, parameters: {data: '%s'}}]"
    assert load(project, schedule % r"in\train.csv").schedules[0].flow_parameters()["data"] == "in/train.csv"
    with pytest.raises(ConfigError, match="is a Windows path"):
        load(project, schedule % r"C:\train.csv")


def test_the_project_is_the_nearest_folder_upwards(project, tmp_path):
    (deep := project.root / "a" / "b").mkdir(parents=True)
    assert find_project(start=deep) == deep
    project.configure()
    assert find_project(start=deep) == project.root
    assert find_project(tmp_path, start=deep) == tmp_path


@pytest.mark.parametrize(
    ("written", "limit"), [("", "2"), (", max_hourly_usd: null", "2"), (", max_hourly_usd: 5", "5")]
)
def test_a_list_of_machines_keeps_the_projects_highest_rate_unless_it_names_another(project, written, limit):
    project.configure(compute=[{"provider": "modal", "max_hourly_usd": rate} for rate in (3, 2)])
    file = project.write("other.yaml", f"compute: [{{provider: modal{written}}}, {{provider: local}}]")
    modal, local = load_config(project.root, file).compute
    assert (modal["max_hourly_usd"], "max_hourly_usd" in local) == (limit, False)
