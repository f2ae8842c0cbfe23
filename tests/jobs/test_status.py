"""A run has one status, whoever asks."""

import json
import re
from decimal import Decimal

import pytest

from rungway.errors import ConfigError
from rungway.jobs.ending import cancelled_ending, ending_of, ending_with, note_ending, save_ending
from rungway.jobs.run import ENDING_FILE, RUN_FILE, Run
from rungway.ladder.kinds import work_of
from rungway.ladder.listing import list_runs
from rungway.leasing.failover import rent
from rungway.leasing.reserve import Request, reserve
from rungway.ledger.errors import BudgetError
from rungway.ledger.settings import BudgetSettings
from rungway.providers.job import Job
from rungway.providers.protocol import Offer
from rungway.reports.pages import write_run_page
from rungway.reports.review import Review
from rungway.settings.form_words import FormSpelling
from rungway.spelling import spelt_for
from tests.ladder.helpers import draft
from tests.ladder.pages import Page
from tests.ledger.helpers import NOW, lease
from tests.standins.cloud import World
from tests.support import labelled_rows


@pytest.fixture
def run(project):
    """A ladder that has trained nothing."""
    run = draft(project.root, "run", labelled_rows(30), rungs="classical-floor").run
    run.save()
    return run


def book(run, **changes):
    owner = run.books.home.id
    run.books.save(lease(**{"owner": owner, "target": "classical-floor", "collected": True} | changes))


def stop_on_page(run):
    return Review(run.project, run.run_id, run.leases(), []).stop


@pytest.mark.parametrize(
    ("ending", "last_lease", "status"),
    [
        # A live controller would have followed each of these four with another lease.
        (None, {"outcome": "lost"}, "interrupted"),
        (None, {"outcome": "stalled"}, "interrupted"),
        (None, {"outcome": "never-started"}, "interrupted"),
        (None, {"outcome": "expired"}, "interrupted"),
        (None, {"outcome": "completed"}, "interrupted"),
        (None, {"outcome": "out-of-memory"}, "failed"),
        (None, {"outcome": "cancelled"}, "cancelled"),
        (None, {"outcome": "no-capacity"}, "no-capacity"),
        (None, {"hours": None, "collected": False}, "still-billing"),
        ("failed", {"hours": None, "collected": False}, "still-billing"),
        ("failed", {"outcome": "lost"}, "failed"),
        ("still-billing", {"outcome": "completed"}, "failed"),
        ("still-billing", {"outcome": "cancelled"}, "cancelled"),
    ],
)
def test_the_list_and_the_report_agree(run, ending, last_lease, status):
    book(run, **last_lease)
    if ending:
        note_ending(run, ending, "Why.")
    [listed] = list_runs(run.books)
    assert (listed.status, stop_on_page(run).status) == (status, status)


def test_a_run_is_listed_as_running_until_its_controller_has_written_the_report(run):
    note_ending(run, "failed", "Why.")
    with run.locked("controller"):
        assert (list_runs(run.books)[0].status, stop_on_page(run).status) == ("running", "failed")


@pytest.mark.parametrize(("flag", "needs_higher_cap"), [(" --cap USD", True), ("", False)])
def test_an_ending_of_an_earlier_release_still_says_how_to_go_on(run, flag, needs_higher_cap):
    message = f"No room. To go on: `rungway resume run{flag}`.\nTried: all."
    run.write_json(ENDING_FILE, {"status": "over-budget", "message": message, "at": "2026-01-01T00:00:00Z"})
    stop = stop_on_page(run)
    assert (stop.reason, stop.needs_higher_cap) == ("No room.\nTried: all.", needs_higher_cap)
    assert list_runs(run.books)[0].error == message


def test_an_ending_under_a_form_is_stored_for_the_terminal(run):
    with spelt_for(FormSpelling(["run_id"])):
        ending = cancelled_ending(run, resumable=True)
        save_ending(run, ending)
    assert ending.message.endswith("To continue: start a run with `run_id` set to run.")
    assert ending_of(run).message.endswith("To continue: `rungway resume run`.")
    assert stop_on_page(run).reason == "Stopped, with nothing left running."


def test_a_record_is_saved_unchanged_by_code_that_does_not_know_its_training(run):
    before = (run.path / RUN_FILE).read_text()
    reopened = Run.open(run.project).configure()
    reopened.name_as("named")
    reopened.save()
    assert (run.path / RUN_FILE).read_text() == before.replace('"name": null', '"name": "named"', 1)


def test_damage_to_the_part_about_training_is_reported(run):
    record = json.loads((run.path / RUN_FILE).read_text())
    del record["training"]["cells"]
    (run.path / RUN_FILE).write_text(json.dumps(record))
    with pytest.raises(ConfigError, match=r"run\.json is damaged"):
        work_of(Run.open(run.project))
    assert list_runs(run.books)[0].status == "damaged"
    assert "run.json is damaged" in Review(run.project, run.run_id, [], []).problem


@pytest.mark.parametrize(
    ("caps", "needs_higher_cap"), [({"run_cap_usd": "0.01"}, True), ({"rung_caps_usd": {"lora": "0.01"}}, False)]
)
def test_only_the_runs_own_cap_is_one_that_a_resume_can_raise(run, caps, needs_higher_cap):
    world = World(run.project)
    world.cloud.catalog = [Offer(Decimal(30), "B200")]
    request = Request(run.run_id, "lora", BudgetSettings(**caps), 3600)
    with pytest.raises(BudgetError) as refusal:
        rent(world.controller, request, [world.cloud], lambda _: Job(["one"], ["true"]))
    save_ending(run, ending_with(refusal.value))
    stop = stop_on_page(run)
    assert (stop.needs_higher_cap, "To continue" in stop.reason) == (needs_higher_cap, not needs_higher_cap)


def cap_on_page(run):
    page = Page(write_run_page(run, BudgetSettings()))
    [cap] = re.findall(r"To continue, run rungway resume run --cap (\S+)\. ", page["top"])
    return Decimal(cap)


@pytest.mark.parametrize(("needs_s", "granted_s"), [(None, 3600), (1500, 1500)])
def test_the_cap_that_a_page_names_buys_the_lease_that_was_refused(run, needs_s, granted_s):
    world, offer = World(run.project), Offer(Decimal(6), "A100")
    book(run, run_id=run.run_id, hourly_usd=Decimal("3.47"), cleared_at=NOW)

    def reserve_under(cap):
        budget = BudgetSettings(run_cap_usd=cap)
        request = Request(run.run_id, "classical-floor", budget, 12 * 3600, needs_s=lambda _: needs_s)
        return reserve(world.controller, request, world.cloud, offer).lease

    with pytest.raises(BudgetError, match=r"\$3.47 of it is spent") as refusal:
        reserve_under("3.60")
    save_ending(run, ending_with(refusal.value))
    granted = reserve_under(cap_on_page(run))
    assert (granted.deadline - granted.created_at).total_seconds() == pytest.approx(granted_s, abs=61)


def test_a_run_whose_lease_used_up_its_cap_is_told_a_cap_for_another_such_lease(run):
    book(run, run_id=run.run_id, hourly_usd=Decimal("3.47"), reserved_usd=Decimal("3.50"), outcome="expired")
    save_ending(run, ending_with(BudgetError("It reached the run's cap. Raise it.", "Raise it.")))
    assert cap_on_page(run) == 7
