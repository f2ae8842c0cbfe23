import json
import re

from rungway.cli.live import SeriesView
from rungway.events import Message, Notice, announce, listening
from rungway.leasing.events import JOB_EVENTS, Tick, parse_job_event
from tests.support import REPOSITORY
from tests.trainer.helpers import TrainingJob


def test_each_event_of_a_real_job_has_its_type(tmp_path, tiny_model):
    job = TrainingJob(tmp_path, "lora", tiny_model).train_until(2).train()
    lines = job.events_file.read_bytes().splitlines()
    names = [json.loads(line)["event"] for line in lines]
    assert {"phase", "progress", "flash_attn_fallback", "checkpoint", "resumed", "unit_done"} <= set(names)
    assert [type(parse_job_event(line)) for line in lines] == [JOB_EVENTS[name] for name in names]


def test_the_names_are_those_that_the_uploaded_code_uses():
    paths = [*REPOSITORY.glob("trainer/**/*.py"), *REPOSITORY.glob("rungway/providers/machine/*.py")]
    emitted = r'(?:\.emit|\.announce|\.report)\(\s*(?:\{"event": )?"(\w+)"|dumps\(\{"event": "(\w+)"'
    assert {"".join(found) for path in paths for found in re.findall(emitted, path.read_text())} == set(JOB_EVENTS)


def test_a_commands_own_event_or_a_torn_line_is_only_logged():
    for line in (b'{"event": "progress", "done": "half"}', b'{"event": "mine"}', b"[1]", b'{"event": "job_en'):
        assert parse_job_event(line) == Message(message=line.decode())


def test_a_file_name_that_is_not_utf8_can_be_in_a_message():
    assert str(Notice(message="caf\udce9 {x}")) == "caf\udce9 {x}"


def test_a_listeners_fault_is_shown_and_stops_nothing(caplog):
    heard = []
    with listening(lambda event, _: event.renamed), listening(lambda event, _: heard.append(event)):
        announce(Notice(message="a"))
    assert len(heard) == 1
    assert "no attribute 'renamed'" in caplog.text


def test_a_sweeps_view_sits_out_the_smoke_run_before_its_first_round(caplog):
    with listening(SeriesView("trials").listen):
        announce(Tick(lease_usd=1), "smoke")
    assert caplog.text == ""
