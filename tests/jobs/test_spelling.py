"""How a message names an option at the terminal, and under a deployment's form."""

import ast
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from rungway.settings.form_words import FormSpelling
from rungway.spelling import at_the_terminal, option, resume, spelt_for
from tests.support import REPOSITORY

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


# A deployment can raise the messages of these folders, apart from files that only commands and help texts use.
UNDER_A_FORM = ("flows", "tasks", "ledger", "data", "jobs", "ladder", "leasing", "models", "providers", "settings")
ONLY_AT_THE_TERMINAL = (
    "rungway/jobs/command.py",
    "rungway/jobs/data_sources.py",
    "rungway/jobs/transfer_limits.py",
    "rungway/jobs/upload.py",
    "rungway/models/export/",
    "rungway/models/evaluation/",
    "rungway/providers/machine/",
    "rungway/settings/schema.py",
    "rungway/settings/template.py",
    "ledger/settings.py",
)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def texts_in(node):
    """Gives each string with its line, apart from docstrings, patterns and what `option` is given."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("option", "re.compile"):
        return
    if isinstance(node, ast.JoinedStr):
        yield node.lineno, "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def is_spelt_by_hand(text):
    """The flags of another command are for the terminal wherever they are read. Only `resume` has a form."""
    if "`rungway resume X" in text:
        return True
    is_a_sentence = " " in text
    flags = FLAG.findall(text) if is_a_sentence and "`rungway " not in text else []
    form = FormSpelling(["cap_usd", "config", "name", "project", "provider", "rung", "samples", "fresh"])
    return any(form.setting_for(flag, None) for flag in flags)


def test_no_message_that_a_deployment_can_show_spells_a_flag_by_hand():
    by_hand = []
    for folder in UNDER_A_FORM:
        for path in (REPOSITORY / "rungway" / folder).resolve().rglob("*.py"):
            name = path.relative_to(REPOSITORY.resolve()).as_posix()
            if not name.startswith(ONLY_AT_THE_TERMINAL):
                texts = texts_in(ast.parse(path.read_text()))
                by_hand += [f"{name}:{line}: {text}" for line, text in texts if is_spelt_by_hand(text)]
    assert by_hand == []
