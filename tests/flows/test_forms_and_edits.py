"""What `test_deployments.py` has no time to try: each way in which a message or a schedule is taken apart."""

import pytest

from rungway_core.config.form_words import for_the_form, speaking_of
from rungway_core.config.schedules import merge_terms

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("terminal", "form"),
    [
        (
            "To go on: `rungway resume a --cap USD`.",
            "To go on: start a run with `run_id` set to a and a higher `cap_usd`.",
        ),
        ("`rungway resume a` collects it.", "a run with `run_id` set to a collects it."),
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


@pytest.mark.parametrize(
    ("registered", "in_the_file", "in_the_ui", "kept", "said"),
    [
        (5, 5, 9, 9, "as set in the UI"),
        (5, 9, 5, 9, "goes up"),
        (5, None, 5, None, "goes up"),
        (5, 4, 1, 1, "stricter"),
        (5, 4, 9, 4, "replaced"),
        (5, 4, None, 4, "replaced"),
        (5, None, 1, 1, "stricter"),
        ("unknown", 4, 1, 1, "stricter"),
    ],
)
def test_a_schedules_cap_is_never_loosened_in_silence(registered, in_the_file, in_the_ui, kept, said):
    last = None if registered == "unknown" else {"cap_usd": registered}
    merged = merge_terms(last, {"cap_usd": in_the_file}, {"cap_usd": in_the_ui}, default_cap=125)
    assert (merged.terms.get("cap_usd"), [said in note for note in merged.notes]) == (kept, [True])
