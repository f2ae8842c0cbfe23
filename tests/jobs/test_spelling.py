"""How a message names an option at the terminal, and under a deployment's form."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from rungway.settings.form_words import FormSpelling
from rungway.spelling import at_the_terminal, option, resume, spelt_for

FORM = FormSpelling(["run_id", "cap_usd"])


@pytest.mark.parametrize(
    ("spell", "terminal", "form"),
    [
        (lambda: option("--cap"), "--cap", "`cap_usd`"),
        (lambda: option("--folds", "5", quoted=True), "`--folds 5`", "`data.folds: 5` in rungway.yaml"),
        (lambda: option("--skip-label=n/a"), "--skip-label=n/a", "`data.skip_label: n/a` in rungway.yaml"),
        (lambda: option("--strategy", "cheapest"), "--strategy cheapest", "`strategy: cheapest` in rungway.yaml"),
        (lambda: option("--yes", quoted=True), "`--yes`", "`--yes`"),
        (lambda: resume("a"), "`rungway resume a`", "a run with `run_id` set to a"),
        (
            lambda: resume("a", higher_cap=True, instruction=True),
            "`rungway resume a --cap USD`",
            "start a run with `run_id` set to a and a higher `cap_usd`",
        ),
        (
            lambda: resume("a", rung="lora", instruction=True),
            "`rungway resume a --rungs lora`",
            "start `train-rung/lora` with `run_id` set to a",
        ),
    ],
)
def test_each_reader_gets_their_own_words_and_the_terminals_can_be_had_back(spell, terminal, form):
    assert spell() == terminal
    with spelt_for(FORM):
        option("--cap")  # its phrase is a part of a longer one
        assert spell() == form
        assert at_the_terminal(f"Try {form}.") == f"Try {terminal}."


def test_what_a_batchs_thread_spelt_can_be_stored_by_its_flow():
    with spelt_for(FORM), ThreadPoolExecutor() as pool:
        message = pool.submit(copy_context().run, resume, "a").result()
        assert (message, at_the_terminal(message)) == ("a run with `run_id` set to a", "`rungway resume a`")
