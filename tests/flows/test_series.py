"""`rungway sweep` and `rungway map`, through the real command."""

import json
import re
import signal
import socket
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from tests.faults.controller import Relay
from tests.providers.rigs import QUICK_MODAL, QUICK_RUNPOD
from tests.standins.modal import serving_modal
from tests.standins.runpod import PLACES, serving_runpod
from tests.support import DOLLAR_A_SECOND, command_line, read_csv, wait_for, write_csv, write_wheel

pytestmark = pytest.mark.slow

A100 = "NVIDIA A100-SXM4-80GB"
SAVES = 'echo "$0" > "$RUNGWAY_OUTPUT_DIR/out"'


def outputs_of(project):
    return {path.parent.name: path.read_text().strip() for path in project.run_folder().glob("outputs/*/out")}


def test_a_recipe_sweep_ranks_its_trials_survives_a_failure_and_skips_what_is_done(served, server, tiny_model):
    served.configure(model=str(tiny_model), compute=[{"provider": "local", "hourly_rate_usd": 36}])
    arguments = "sweep", "data.csv", "--rung", "full-ft", "--set", "max_length=8", "-y", "--set"
    first = served.json(*arguments, "learning_rate=1e30,1e-2", expect=1)
    assert [(each["values"]["learning_rate"], each["status"]) for each in first["trials"]] == [
        ("1e-2", "completed"),
        ("1e30", "failed"),
    ]
    assert "not finite" in first["error"]
    assert sum(each["cost_usd"] for each in first["trials"]) == pytest.approx(first["cost_usd"])
    assert len(served.ledger_rows()) == 1

    earlier = served.run_folder()
    second = served.json(*arguments, "learning_rate=1e-2,1e-9")
    folder = earlier.with_name(second["run_id"])
    assert (folder != earlier, second["completed"]) == (True, 2)
    assert json.loads((folder / "batches/sweep-0001.json").read_text())["units"] == [
        each["id"] for each in second["trials"] if each["values"]["learning_rate"] == "1e-9"
    ]
    assert second["cost_usd"] == pytest.approx(float(served.ledger_rows()[1]["est_cost_usd"]))
    best = folder / "outputs" / second["best"]
    scores = json.loads((best / "cells/seed-42/metrics.json").read_text())["validation"]
    assert scores["macro_f1"] == second["trials"][0]["score"] >= second["trials"][1]["score"]
    assert json.loads((best / "model/classifier.json").read_text())["max_length"] == 8
    page = Path(served.json("report", second["run_id"])["report"]).read_text()
    assert "2 of 2 trials completed. The best is max_length=8" in page
    assert second["best"] in page
    [batch, _] = server.flow_runs(served, "run-batch")
    assert batch["parent_task_run_id"]
    assert len(server.steps(batch, 9)) == 9


def test_a_paid_sweep_shows_the_cost_of_the_trials_that_are_left_and_its_own_cap(served, tiny_model):
    served.configure(model=str(tiny_model), compute=[{"provider": "local", "hourly_rate_usd": 360}])

    def asked(*arguments):
        plan = re.search(r"Plan +sweep:(.*)", served.run(*arguments, expect=2).stderr)[1]
        about = re.search(r"about \$([\d.]+)", plan)
        return about and float(about[1]), re.search(r"at most (\S+),", plan)[1]

    sweep = "sweep", "data.csv", "--rung", "lora", "--cap", "100", "--set"
    (one, cap), (three, _) = asked(*sweep, "lora_r=2"), asked(*sweep, "lora_r=2,4,8")
    assert 0 < one < three
    assert cap == "$100.00"
    assert not (served.root / "runs").exists()

    left = 100 - served.json(*sweep, "lora_r=2", "-y")["cost_usd"]
    estimate, cap = asked("resume")
    assert estimate is None
    assert float(cap[1:]) == pytest.approx(left, abs=0.01)  # not the $60 of the rung in a ladder
    assert asked(*sweep, "lora_r=2,4")[0] < asked(*sweep, "lora_r=8,4")[0]


@pytest.mark.long
def test_nine_trials_over_both_clouds_stay_inside_a_small_cap_and_finish_under_a_larger(served, record_property):
    script = 'sleep 12; echo "{\\"loss\\": $(( ($0 - 2) * ($0 - 2) + $1 ))}" > "$RUNGWAY_OUTPUT_DIR/metrics.json"'
    grid = "--set", "a=1,2,3", "--set", "b=1,2,3", "--metric", "loss", "--minimise", "--max-parallel", "2", "-y"
    command = "--", "sh", "-c", script, "{a}", "{b}"
    pods = QUICK_RUNPOD | {"gpu_order": [A100], "datacenters": PLACES[:1], "boot_limit_minutes": 0.3, "volume": "none"}
    served.configure(compute=[pods, QUICK_MODAL | {"gpu_order": ["L4", "A10"]}])
    with serving_runpod(price_factor=200) as runpod, serving_modal(price_factor=200) as modal:
        served.env.update(runpod.environment | modal.environment)
        runpod.next_creates += ["sold-out", None, "sold-out", "sold-out"]
        modal.sold_out = {"L4"}
        first = served.json("sweep", *grid, "--cap", "9", *command, expect=3)
        within = runpod.charged() + modal.charged()
        assert 0 < first["completed"] < 9
        assert within <= first["cost_usd"] <= 9

        second = served.json("sweep", *grid, "--cap", "30", *command)
        assert min(runpod.charged(), modal.charged()) > 0
        assert runpod.charged() + modal.charged() <= second["cost_usd"] <= 30
        assert (runpod.live_pods(), modal.live_sandboxes(), modal.stored("jobs/")) == ([], [], [])
    assert (second["run_id"], second["completed"]) == (first["run_id"], 9)
    assert (second["trials"][0]["values"], second["trials"][0]["score"]) == ({"a": "2", "b": "1"}, 1)
    results = [json.loads(path.read_text())["results"] for path in served.run_folder().glob("batches/*/*.json")]
    assert sum(map(len, results)) == 9
    record_property("sweep", (first["completed"], within, first["cost_usd"], second["cost_usd"]))


def test_each_item_yields_one_output_though_a_lease_and_then_the_controller_are_killed(served):
    witness = served.root.parent / "starts"
    script = f'echo "$0" >> {witness}; [ "$0" -lt 60 ] || until [ -e {witness}.go ]; do sleep 0.1; done; {SAVES}'
    arguments = "map", "--items", "120", "--machines", "2", "--at-a-time", "2", "--", "sh", "-c", script, "{item}"
    controller = served.start(*arguments)
    wait_for(lambda: len({path.parent for path in served.root.glob("runs/*/map-*/*.zip")}) == 2, "a pack from each")
    wait_for(lambda: len(witness.read_text().split()) == 64, "the items that wait")
    served.job_process("runner.py").kill()
    wait_for(lambda: len(served.books.leases()) == 3 and len(witness.read_text().split()) >= 66, "a new lease")
    controller.kill()
    controller.communicate()
    witness.with_suffix(".go").touch()

    result = served.json(*arguments)
    assert (result["completed"], outputs_of(served)) == (120, {str(item): str(item) for item in range(120)})
    packs = [json.loads(path.read_text()) for path in served.run_folder().glob("batches/*/*.json")]
    assert sorted(int(each["id"]) for pack in packs for each in pack["results"]) == list(range(120))
    assert len(served.ledger_rows()) == 3
    assert all(lease.is_settled for lease in served.books.leases())


def test_rows_reach_the_command_as_text_and_only_failures_run_again(served):
    rows = [("a b; touch pwned", "=1+1"), ("é{note}", "x"), ("bad", "x"), ("é{note}", "x")]
    write_csv(served.root / "rows.csv", rows, ("Text ", "note"))
    starts, mended = served.root.parent / "starts", served.root.parent / "mended"
    script = f'echo "$0" >> {starts}; [ "$0" != bad -o -e {mended} ] || {{ echo oh no; exit 7; }}; {SAVES}'
    arguments = "map", "--items", "rows.csv", "--at-a-time", "2", "--", "sh", "-c", script, "{Text}"
    first = served.json(*arguments, expect=1)
    assert [(each["values"]["Text"], each["error"]) for each in first["failures"]] == [("bad", "oh no (exit code 7)")]
    table = read_csv(served.run_folder() / "units.csv")
    assert [outputs_of(served).get(row["id"]) for row in table] == ["a b; touch pwned", "é{note}", None, "é{note}"]
    assert table[0]["note"] == "'=1+1"

    mended.touch()
    assert served.json(*arguments)["completed"] == 4
    assert Counter(starts.read_text().splitlines()) == {"a b; touch pwned": 1, "é{note}": 2, "bad": 3}


def test_items_see_the_requirements_and_keep_what_they_write_beside_themselves(served, tmp_path):
    served.write("requirements.txt", str(write_wheel(tmp_path)))
    served.env["PIP_NO_INDEX"] = "1"
    command = "python", "-c", "import greeting; open('result-{item}', 'w').write('kept')"
    done = served.run("map", "--items", "1", "--requirements", "requirements.txt", "--", *command)
    assert "is kept in outputs/stray/map-0001" in done.stderr
    assert (served.run_folder() / "outputs/stray/map-0001/result-0").read_text() == "kept"
    assert (served.run_folder() / "logs" / "0.log").read_text() == "hello from the wheel\n"


def test_an_item_that_fails_alone_goes_to_a_larger_gpu(served):
    served.configure(compute=[QUICK_MODAL | {"gpu_order": ["L4", "A10", "L40S"]}])
    script = f'[ "$0" != 2 -o "$RUNGWAY_GPU" = L40S ] && {SAVES}'
    with serving_modal() as modal:
        served.env.update(modal.environment)
        result = served.json("map", "--items", "5", "--cap", "2", "-y", "--", "sh", "-c", script, "{item}")
    assert (result["completed"], [row["gpu"] for row in served.ledger_rows()]) == (5, ["L4", "L40S"])


def test_a_larger_gpu_that_the_cap_cannot_buy_ends_the_run(served):
    served.configure(compute=[QUICK_MODAL | {"gpu_order": ["L4", "B200"]}])
    with serving_modal(price_factor=100) as modal:
        served.env.update(modal.environment)
        result = served.json("map", "--items", "2", "--cap", "2", "-y", "--", "test", "{item}", "=", "0", expect=3)
    assert (result["completed"], result["failed"], len(served.ledger_rows())) == (1, 1, 1)


def test_an_item_that_takes_its_machine_down_is_found_out_and_holds_up_no_other(served):
    served.configure(compute=[QUICK_MODAL | {"gpu_order": ["L4"]}])
    script = f'[ "$0" = 0 ] || [ "$0" = 1 -a ! -e {served.root}/killed ] && sleep 100; {SAVES}'
    with serving_modal() as modal:
        served.env.update(modal.environment)
        options = "--items", "4", "--at-a-time", "2", "--cap", "2", "-y", "--json"
        controller = served.start("map", *options, "--", "sh", "-c", script, "{item}")
        for running in ('["0", "1"]', '["1", "0"]'), ('["0"]',):
            logs = lambda: "".join(path.read_text() for path in served.root.glob("runs/*/leases/*/events.jsonl"))  # noqa: E731
            wait_for(lambda: any(f'"running": {ids}' in logs() for ids in running), "the item")  # noqa: B023
            served.write("killed", "")
            modal.kill(*modal.live_sandboxes(), "memory_limit")
        result = json.loads(served.finish(controller, expect=1).stdout)
    assert (result["completed"], [each["id"] for each in result["failures"]]) == (3, ["0"])


def test_an_item_that_kills_its_parent_fails_alone(served):
    script = f'[ "$0" != 1 ] || kill -9 $PPID; {SAVES}'
    result = served.json("map", "--items", "3", "--", "sh", "-c", script, "{item}", expect=1)
    [failure] = result["failures"]
    assert (failure["id"], "its parent process" in failure["error"]) == ("1", True)
    assert (outputs_of(served), len(served.ledger_rows())) == ({"0": "0", "2": "2"}, 1)


def test_data_that_is_edited_while_it_is_read_in_place_gives_no_mixed_results(served, tmp_path):
    (source := tmp_path / "words").write_text("old")
    edit = f'[ "$0" != 1 ] || echo new > {source}'
    script = f'{edit}; cat words > "$RUNGWAY_OUTPUT_DIR/out"'
    options = "--data", f"words={source}", "--", "sh", "-c", script
    result = json.loads(served.start("map", "--json", "--items", "3", *options, "{item}").communicate()[0])
    assert "new" not in outputs_of(served).values()
    assert f"{source} has changed" in result["error"]
    assert f"{source} has changed" in served.json("exec", *options, "1", expect=1)["error"]


def test_what_is_left_of_a_cap_buys_no_lease_shorter_than_one_that_was_too_short(served):
    served.configure(compute=DOLLAR_A_SECOND)
    served.run("map", "--items", "2", "--machines", "2", "--cap", "16", "-y", "--", "sleep", "{item}00", expect=3)
    first, _, *later = (lease.reserved_usd for lease in served.books.leases())
    assert [amount for amount in later if amount <= first] == []


def test_a_broken_command_is_not_paid_for_in_full(served):
    result = served.json("map", "--items", "500", "--", "no-such-program", "{item}", expect=1)
    assert result["failed"] == 10
    assert result["unfinished"] == 490
    assert "cannot be run" in result["error"]


def test_ctrl_c_tears_down_every_machine_and_they_share_one_cap(served):
    served.configure(compute=DOLLAR_A_SECOND)
    controller = served.start(
        "map", "--items", "3", "--machines", "3", "--cap", "120", "-y", "--", "sleep", "1{item}00"
    )
    wait_for(lambda: sum(command_line(each)[:1] == ["sleep"] for each in served.job_processes()) == 3, "three items")
    assert [lease.reserved_usd for lease in served.books.leases()] == [40] * 3
    controller.send_signal(signal.SIGINT)
    served.finish(controller, expect=130)
    assert ([row["outcome"] for row in served.ledger_rows()], served.job_processes()) == (["cancelled"] * 3, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "data.csv", "--set", "lr=1,2"], "lr is not a recipe setting"),
        (["sweep", "data.csv", "--set", "epochs=two"], "epochs=two"),
        (["sweep", "data.csv", "--set", "epochs=1..9"], "how many samples"),
        (["sweep", "--set", "a=1", "--", sys.executable, "{a}"], "--metric KEY"),
        (["map", "--items", "9999999999", "--", "true"], "1 to 1,000,000"),
        (["sweep", "data.csv", "--set", "tfidf_c=1,2"], "changes nothing in lora"),
        (["map", "--items", "3", "--", "echo", "{url}"], "to choose from are {item}"),
        (["map", "--items", "3", "--machines", "0", "--", "true"], "machines"),
    ],
)
def test_mistakes_are_named_before_anything_starts(project, arguments, message):
    assert message in project.run(*arguments, expect=2).stderr
    assert not (project.root / "runs").exists()


def test_a_batch_starts_though_the_server_is_busy_for_a_while(served, server):
    refusals = [b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 0.1\r\nContent-Length: 0\r\n\r\n"] * 4

    class Busy(Relay):
        def pump(self, source, target):
            with suppress(OSError):
                while data := source.recv(65536):
                    if refusals and data.startswith(b"POST /api/task_runs/ "):
                        while not data.endswith(b"}"):
                            data += source.recv(65536)
                        source.sendall(refusals.pop())
                    else:
                        target.sendall(data)
                target.shutdown(socket.SHUT_WR)

    served.env["PREFECT_API_URL"] = (relay := Busy(server.url)).url
    assert (served.json("map", "--items", "2", "--", "echo", "{item}")["completed"], refusals) == (2, [])
    relay.cut()
