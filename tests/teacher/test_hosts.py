"""Each host's manners, through the real client."""

from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import pytest

from rungway.errors import ConfigError, JobError
from rungway.ledger.errors import BudgetError
from rungway.providers.errors import AccountError
from rungway.settings.loading import flag_layer, load_config
from rungway.settings.teacher import TeacherSettings
from rungway.teacher import hosts
from rungway.teacher.prices import price_of
from rungway.teacher.replies import BadAccount, BadRequest, Busy, Unclear, Usage, reply_of
from rungway.teacher.request_form import RequestForm
from tests.labelling.helpers import tickets
from tests.standins.teacher import BILLED_FAULTS, MANNERS, Manner, Response, TeacherServer
from tests.support import free_port

KEY = "sk-test-0123456789abcdef"
MICRO = Decimal("0.000001")


@pytest.mark.parametrize("manner", MANNERS)
def test_every_row_gets_its_label_and_the_ledger_is_the_bill(shop, manner):
    shop = shop(tickets(60), manner)
    results = shop.label()
    assert {(row["text"], row["label"]) for row in shop.sheet()} == set(shop.rows)
    assert {(row["source"], row["picked"]) for row in shop.sheet()} == {("stand-in", "random")}
    assert 0 <= shop.booked() - shop.host.bill <= MICRO
    assert results["api_calls"] == shop.booked_calls() == shop.host.billed.total() <= 61
    assert all(body.keys() & set(shop.host.manner.limits) for body in shop.host.paid_for)


@pytest.mark.parametrize(
    ("origin", "manner", "field"),
    [(hosts.OPENAI, "openai", "service_tier"), (hosts.OPENROUTER, "openrouter", "provider")],
)
def test_a_known_host_is_asked_in_its_own_way_at_once(shop, origin, manner, field):
    shop = shop(tickets(5), manner)
    work = shop.draft()
    work.pool.form = RequestForm("stand-in", origin, work.pool.prompt, 100)
    shop.finish(work)
    assert len(shop.host.requests) == 5
    assert all(field in body for body, _ in shop.host.requests)


@pytest.mark.parametrize(
    "refuses",
    [
        {"max_completion_tokens": (400, "Unknown parameter 'max_completion_tokens'. Did you mean 'max_tokens'?")},
        {"response_format": (400, "json_schema is not supported by this model")},
        {"service_tier": (400, "Invalid request")},
    ],
)
def test_a_field_that_a_host_refuses_is_left_out(shop, refuses):
    shop = shop(tickets(10), Manner(("max_tokens",), refuses=refuses))
    shop.label()
    assert {(row["text"], row["label"]) for row in shop.sheet()} == set(shop.rows)


def test_the_last_limit_on_the_output_is_never_left_out(shop):
    shop = shop(tickets(10), Manner(refuses={name: (400, f"Unknown field {name}") for name in Manner().limits}))
    with pytest.raises(JobError, match=r"no answer for any text .*Unknown field max_completion_tokens"):
        shop.label()
    assert shop.host.bill == shop.booked() == 0


@pytest.mark.parametrize("fault", [*BILLED_FAULTS, "500"])
def test_an_unclear_reply_is_booked_at_its_bound_and_never_retried_by_the_client(shop, fault):
    shop = shop(tickets(10))
    shop.host.faults.extend([None, fault])
    results = shop.label(settings={"timeout_seconds": 3 if fault == "timeout" else 120})
    assert len(shop.sheet()) == 10
    assert shop.booked() > shop.host.bill
    assert results["unclear_calls"] >= 1
    assert results["api_calls"] == len(shop.host.requests)


@pytest.mark.parametrize("manner", ["openai", "anthropic"])
def test_a_busy_host_is_left_alone_for_as_long_as_it_asks_and_costs_nothing(shop, manner):
    shop = shop(tickets(4), manner)
    shop.host.retry_after = "1.2"
    shop.host.faults.extend([None, "busy"])
    shop.label(settings={"parallel": 1})
    assert max(later - earlier for earlier, later in pairwise(shop.host.arrivals[-4:])) >= 1.2
    assert (len(shop.sheet()), shop.booked_calls()) == (4, 4)
    assert shop.booked() - shop.host.bill <= MICRO


def test_a_wait_of_hours_ends_the_command_with_its_answers_written(shop):
    shop = shop(tickets(10))
    shop.host.retry_after = "7200"
    shop.host.faults.extend([None, None, "busy"])
    with pytest.raises(JobError, match="gives no answers"):
        shop.label(settings={"parallel": 1})
    assert len(shop.sheet()) == 2


def test_calls_run_side_by_side_up_to_the_setting(shop):
    shop = shop(tickets(40))
    shop.host.delay_s = 0.15
    shop.label(settings={"parallel": 4})
    assert 1 < shop.host.most_at_once <= 4


@pytest.mark.parametrize("manner", ["openai", "anthropic", "openrouter"])
def test_an_empty_account_stops_it_at_once_and_it_goes_on_from_there(shop, manner):
    shop = shop(tickets(100), manner)
    shop.host.credit = Decimal("0.003")
    with pytest.raises(AccountError, match="refuses the calls"):
        shop.label()
    assert len(shop.host.requests) <= shop.host.billed.total() + 9
    assert 0 < len(shop.sheet()) == shop.host.billed.total() < 100

    shop.host.credit = Decimal(1)
    shop.label()
    assert len(shop.sheet()) == shop.host.billed.total() == 100


def test_a_bad_key_is_tried_once_and_is_in_no_message_or_file(shop, monkeypatch):
    shop = shop(tickets(10), key="another")
    monkeypatch.setenv("RUNGWAY_KEY_127_0_0_1", f"{KEY}\n")
    with pytest.raises(AccountError, match=r"401: Incorrect API key provided: \*\*\*.*RUNGWAY_KEY_127_0_0_1"):
        shop.label()
    assert len(shop.host.requests) == 1
    shop.host.key = KEY
    shop.label()
    files = [*shop.root.rglob("*"), *shop.controller.books.home.path.rglob("*")]
    assert [path for path in files if path.is_file() and KEY.encode() in path.read_bytes()] == []


def test_openais_settings_go_only_to_the_host_that_they_are_for(shop, monkeypatch):
    shop = shop(tickets(4))
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: {KEY}\nAuthorization: Bearer {KEY}")
    shop.label(rows=2)
    assert KEY not in repr(shop.host.requests)

    monkeypatch.setenv("OPENAI_BASE_URL", shop.host.url)
    shop.label(teacher_url=None)
    assert shop.host.requests[-1][1]["authorization"] == f"Bearer {KEY}"
    assert hosts.Host("https://api.openai.com/v1").key_variable == "RUNGWAY_KEY_API_OPENAI_COM"


@pytest.mark.parametrize(
    "url", ["http://api.openai.com/v1", "https://api.openai.com.example.invalid/v1", "https://api.openai.com:8443/v1"]
)
def test_an_address_that_only_looks_like_openais_does_not_get_its_key(monkeypatch, url):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert hosts.Host(url).key(None, str) is None
    assert hosts.Host("https://api.openai.com/v1").key(None, str) == KEY


def test_texts_do_not_follow_a_redirect(shop):
    shop = shop(tickets(4))
    with TeacherServer({}) as elsewhere:
        shop.host.respond = lambda *_: Response(307, "", (("Location", f"{elsewhere.url}/chat/completions"),))
        with pytest.raises(AccountError, match="307"):
            shop.label()
    assert elsewhere.requests == []


def test_a_host_that_is_not_there_costs_nothing(shop):
    shop = shop(tickets(4))
    with pytest.raises(JobError, match=r"gives no answers .*ConnectError"):
        shop.label(teacher_url=f"http://127.0.0.1:{free_port()}/v1")
    assert shop.booked() == shop.booked_calls() == 0


@pytest.mark.parametrize(
    ("manner", "cause"),
    [
        (Manner(limits=(), reasoning_tokens=5000), "ignores the limit on output"),
        (Manner(markup=Decimal(50)), "billed .* for a call whose bound was"),
    ],
)
def test_usage_past_its_bound_is_booked_and_stops_the_buying(shop, manner, cause):
    shop = shop(tickets(50), manner)
    with pytest.raises(BudgetError, match=cause):
        shop.label()
    assert len(shop.sheet()) == shop.host.billed.total() == 1
    assert shop.booked() >= shop.host.bill


def test_a_teacher_that_never_names_a_class_is_stopped_early(shop):
    shop = shop(tickets(200), "ollama")
    shop.host.labels = dict.fromkeys(shop.host.labels, "Sorry.")
    with pytest.raises(JobError, match="names none of the classes"):
        shop.label()
    assert shop.host.billed.total() < 40
    shop.host.labels = dict(shop.rows)
    assert (shop.label()["rows"], shop.label()["rows_without_a_label"]) == (200, 0)


def test_texts_that_met_a_broken_host_are_asked_about_once_more(shop):
    shop = shop(tickets(100))
    shop.label(rows=10)
    shop.host.labels = dict.fromkeys(shop.host.labels, "Sorry.")
    with pytest.raises(JobError, match="names none of the classes"):
        shop.label()
    hopeless = [shop.host.text_of(body) for body in shop.host.paid_for[10:]]
    shop.host.labels |= {text: label for text, label in shop.rows if text not in hopeless}
    assert shop.label()["rows_without_a_label"] == len(hopeless)
    assert shop.label()["api_calls"] == 0


def test_reasoning_whose_opening_tag_is_in_the_chat_template_gets_room(shop):
    shop = shop(tickets(10), "transformers")
    shop.host.labels = {text: f"{'Let me see. ' * 50}</think>\n{label}" for text, label in shop.rows}
    shop.label()
    assert {(row["text"], row["label"]) for row in shop.sheet()} == set(shop.rows)


def test_a_reply_that_was_still_reasoning_is_asked_for_again_only_with_more_room(shop):
    shop = shop(tickets(5), replace(MANNERS["openai-reasoning"], reasoning_tokens=900))
    assert shop.label(settings={"max_output_tokens": 500})["rows_without_a_label"] == 5
    assert shop.label(settings={"max_output_tokens": 500})["api_calls"] == 0
    assert shop.label(settings={"max_output_tokens": 1000})["rows_without_a_label"] == 0


def refusing(host, texts, refusal_of):
    respond = host.respond
    host.respond = lambda body, headers: (
        refusal_of(host.text_of(body)) if host.text_of(body) in texts else respond(body, headers)
    )


@pytest.mark.parametrize(
    "refusal_of",
    [
        lambda text: Response(403, {"error": {"message": "Input was flagged", "metadata": {"flagged_input": text}}}),
        lambda text: Response(422, {"detail": [{"loc": ["body", "messages"], "msg": "Too long", "input": text}]}),
        lambda text: Response(400, {"error": {"message": f"Cannot process '{text[:40]}...'"}}),
        lambda text: Response(400, {"error": {"message": "input length and `max_tokens` exceed context limit"}}),
    ],
)
def test_texts_that_the_host_refuses_hold_up_no_other_change_no_limit_and_are_not_repeated(shop, refusal_of):
    shop = shop([(f"insufficient funds {text}", label) for text, label in tickets(100)], "ollama")
    refused = [row.text for row in shop.draft().pool.rows.values()][::3]
    refusing(shop.host, refused, refusal_of)
    for _ in range(2):
        results = shop.label()
        assert (results["failed_rows"], results["rows"], results["picked"]) == (34, 66, {"random": 66})
        assert "funds" not in results["first_failure"]
    assert all("max_tokens" in body for body in shop.host.paid_for)


def test_a_host_that_charges_for_a_model_that_was_called_free_is_stopped(shop):
    shop = shop(tickets(50), "openrouter")
    with pytest.raises(BudgetError, match=r"whose bound was \$0.00"):
        shop.label(teacher_price="0,0")
    assert shop.host.billed.total() == 1
    assert shop.booked() >= shop.host.bill


@pytest.mark.parametrize(
    ("status", "headers", "text", "kind"),
    [
        (429, {}, "You exceeded your current quota, please check your plan and billing details", Busy),
        (429, {}, '{"error": {"type": "insufficient_quota"}}', BadAccount),
        (400, {}, "Your credit balance is too low to access the Anthropic API", BadAccount),
        (404, {}, "The model does not exist", BadAccount),
        (404, {}, "No endpoints found that can handle the requested parameters", BadRequest),
        (503, {"retry-after": "2"}, "", Busy),
        (503, {}, "upstream connect error or disconnect/reset before headers", Unclear),
        (200, {}, '{"error": {"message": "Provider returned error"}}', Unclear),
        (200, {}, '{"choices": []}', Unclear),
    ],
)
def test_what_a_status_means(status, headers, text, kind):
    assert type(reply_of(status, headers, text)) is kind


def test_a_date_to_wait_for_goes_by_the_hosts_own_clock():
    headers = {"retry-after": "Mon, 01 Jan 2001 00:00:30 GMT", "date": "Mon, 01 Jan 2001 00:00:00 GMT"}
    assert reply_of(429, headers, "").wait_s == 30


def test_reasoning_that_only_the_total_shows_is_output():
    usage = '"usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 112}'
    assert reply_of(200, {}, f'{{"choices": [{{"message": {{"content": null}}}}], {usage}}}').usage.output == 102


def test_a_list_price_has_its_discounts_and_a_bound_has_none():
    price = price_of(TeacherSettings(model="gpt-4o-mini", url="https://api.openai.com/v1"))
    million = 10**6
    assert price.cost(Usage(million, million)) == Decimal("0.75")
    assert price.cost(Usage(million, million, cache_reads=million)) == Decimal("0.675")
    assert price.bound(million, million) == Decimal("0.75")
    haiku = price_of(TeacherSettings(model="claude-haiku-4-5", url="https://api.anthropic.com/v1"))
    assert haiku.bound(million, 0) == Decimal("1.25")


@pytest.mark.parametrize(
    ("model", "url"),
    [
        ("my-own-model", "http://localhost:8000/v1"),
        ("gpt-4o-mini", "https://api.anthropic.com/v1"),
        ("text-embedding-3-small", "https://api.openai.com/v1"),
    ],
)
def test_an_unknown_price_is_refused(model, url):
    with pytest.raises(ConfigError, match="--teacher-price IN,OUT"):
        price_of(TeacherSettings(model=model, url=url))


def test_texts_never_go_to_a_guessed_host(shop):
    shop = shop(tickets(4))
    with pytest.raises(ConfigError, match="Name its host"):
        shop.draft(teacher="llama3.2", teacher_url=None)
    assert shop.draft(teacher="claude-haiku-4-5", teacher_url=None).pool.host.name == "api.anthropic.com"
    with pytest.raises(AccountError, match="Set OPENAI_API_KEY"):
        shop.draft(teacher="gpt-4o-mini", teacher_url=None).check_key(shop.controller)


@pytest.mark.parametrize(
    "flags",
    [
        {"teacher_url": f"https://me:{KEY}@example.invalid/v1"},
        {"teacher_url": f"https://example.invalid/v1?key={KEY}"},
        {"teacher_url": "localhost:8000"},
        {"teacher_price": "0,1,0,4"},
        {"teacher_price": "-1,2"},
        {"teacher_price": "0.1"},
        {"teacher_price": "nan,1"},
    ],
)
def test_a_bad_address_or_price_is_refused_without_showing_a_key(project, flags):
    with pytest.raises(ConfigError, match=r"teacher\.(url|price)") as refusal:
        load_config(project.root, None, flag_layer(project.root, **flags))
    assert KEY not in str(refusal.value)


def test_a_price_and_a_key_do_not_pass_on_to_another_model_or_host(project):
    project.configure(teacher={"model": "a", "url": "http://a.invalid/v1", "price": [1, 2], "key_block": "of-a"})

    def kept(**flags):
        teacher = load_config(project.root, None, flag_layer(project.root, **flags)).teacher
        return teacher.price, teacher.key_block

    assert kept(teacher="a") == ("1,2", "of-a")
    assert kept(teacher="b") == (None, "of-a")
    assert kept(teacher_url="http://b.invalid/v1") == (None, None)
    project.configure(teacher={"price": "0,0"})
    assert kept(teacher="gpt-4o") == (None, None)
    project.configure(teacher={"key_block": "of-some-host"})
    with pytest.raises(ConfigError, match="key_block needs the url"):
        kept()
