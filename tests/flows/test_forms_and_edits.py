"""What `test_deployments.py` has no time to try: each way in which a message is reworded for a form."""

import pytest

from rungway.settings.form_words import for_the_form, speaking_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("terminal", "form"),
    [
        (
            "To go on: `rungway resume a --cap USD`.",
            "To go on: start a run with `run_id` set to a and a higher `cap_usd`.",
        ),
        ("`rungway resume a` collects it.", "a run with `run_id` set to a collects it."),
        ("Try it: `rungway resume a --rungs lora`.", "Try it: start `train-rung/lora` with `run_id` set to a."),
        ("Or limit this run with --cap.", "Or limit this run with `cap_usd`."),
        ("Use --skip-label=n/a.", "Use `data.skip_label: n/a` in rungway.yaml."),
        ("So would `--folds 5`.", "So would `data.folds: 5` in rungway.yaml."),
        ("Options: seeds: should be a list.", "Parameters: seeds: should be a list."),
        ("Run `rungway exec --cap 5` on a--cap.csv, with --yes.",) * 2,
    ],
)
def test_flags_become_fields_only_under_a_form(terminal, form):
    assert for_the_form(terminal) == terminal
    with speaking_of(["run_id", "cap_usd"]):
        assert for_the_form(terminal) == form
