from decimal import Decimal

import pytest

from flows.config import RunConfig, flag_layer, load_config
from flows.project import Project, find_project
from flows.yaml_file import read_yaml
from ledger.settings import DEFAULT_RUNG_CAPS_USD
from rungway.scaffold import create_project
from tasks.errors import ConfigError


def load(project, text, other=None, **flags):
    project.write("rungway.yaml", text)
    config = other and project.write("configs/other.yaml", other)
    return load_config(Project(project.root), config, flag_layer(project.root / "cwd", **flags))


def test_the_template_shows_every_key_at_its_default(tmp_path):
    written = read_yaml(create_project(tmp_path))
    loaded, default = (load_config(Project(root)).config.model_dump() for root in (tmp_path, tmp_path / "none"))
    default["budget"] |= {"run_cap_usd": 125, "rung_caps_usd": DEFAULT_RUNG_CAPS_USD}
    assert loaded == default
    assert set(written) == set(RunConfig.model_fields)
    assert all(set(written[section]) == set(default[section]) for section in ("data", "recipe", "budget"))


def test_flags_lie_over_config_which_lies_over_the_project(project):
    own = "data: {train: a.csv, label_column: no}\nseeds: 010\nrecipe: {epochs: 3, learning_rate: 1e-3}"
    other = "data: {test: b.csv}\nrecipe: {epochs: 4}\nbudget: {run_cap_usd: 9}"
    config = load(project, own, other, rungs="lora, classical-floor", cap_usd=0.1).config
    assert (config.data.train, config.data.test) == (f"{project.root}/a.csv", f"{project.root}/configs/b.csv")
    assert (config.data.label_column, config.seeds, config.rungs) == ("no", [10], ["classical-floor", "lora"])
    assert (config.recipe.epochs, config.recipe.learning_rate, config.budget.run_cap) == (4, 1e-3, Decimal("0.1"))


def test_only_the_project_sets_its_thresholds(project):
    loaded = load(project, "budget: {hard_cap_usd: 50}", "budget: {hard_cap_usd: 900}")
    assert (loaded.config.budget.hard_cap_usd, "hard_cap_usd" in loaded.notes[0]) == (50, True)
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
        ("- a list", "expected settings"),
    ],
)
def test_a_mistake_is_named(project, text, message):
    with pytest.raises(ConfigError, match=f"rungway.yaml.*{message}"):
        load(project, text)


def test_the_project_is_the_nearest_folder_upwards(project, tmp_path):
    (deep := project.root / "a" / "b").mkdir(parents=True)
    assert find_project(start=deep).root == deep
    project.configure()
    assert find_project(start=deep).root == project.root
    assert find_project(tmp_path, start=deep).root == tmp_path
