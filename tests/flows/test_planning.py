"""`plan`, `smoke`, and the ladder's ways of not paying for a rung."""

import json

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from tests.providers.rigs import QUICK_MODAL, QUICK_RUNPOD
from tests.standins.modal import serving_modal
from tests.standins.runpod import serving_runpod

pytestmark = pytest.mark.slow


def test_a_plan_rents_nothing_and_without_credentials_says_that_its_prices_are_dated(project, tiny_model):
    project.configure(compute=[QUICK_RUNPOD, QUICK_MODAL], model=str(tiny_model), strategy="cheapest")
    project.spend(120)
    with serving_runpod() as runpod:
        project.env.update(runpod.environment)
        plan = project.json("plan", "data.csv", "--rungs", "classical-floor,lora")
        words = "plan", "data.csv", "--rungs", "lora", "--strategy", "ordered"
        shown, offers = project.run(*words).stdout, project.json(*words)["rungs"][0]["offers"]
        assert (runpod.pods, runpod.volumes) == ({}, {})
    [cheapest] = (offer for offer in offers if offer["cheapest"])
    assert cheapest["expected_usd"] == min(offer["expected_usd"] for offer in offers)
    assert f"The cheapest offer is {cheapest['provider']} {cheapest['gpu']}" in shown
    assert f"hides {len(offers) - len({(offer['provider'], offer['gpu']) for offer in offers})} offers" in shown
    floor, lora = plan["rungs"]
    assert [offer["provider"] for offer in floor["offers"]] == ["local"]
    assert {(offer["provider"], offer["live_price"]) for offer in lora["offers"]} == {
        ("runpod", True),
        ("modal", False),
    }
    [taken] = (offer for offer in lora["offers"] if offer["taken"])
    assert taken["expected_usd"] == min(offer["expected_usd"] for offer in lora["offers"]) == plan["expected_usd"]
    assert taken["range_usd"][0] < taken["expected_usd"] < taken["range_usd"][1] < taken["worst_case_usd"]
    assert (plan["worst_case_usd"], plan["left_usd"]) == (5, pytest.approx(5 - taken["range_usd"][1]))
    assert "table of 2026-10-19" in " ".join(plan["notes"])
    assert not (project.root / "runs").exists()


def test_full_ft_waits_for_a_smoke_run_which_then_corrects_the_plan(served, tiny_model):
    served.configure(model=str(tiny_model), rungs="full-ft", before_full_ft="smoke", data={"train": "data.csv"})
    served.run("run")
    assert [row["target"] for row in served.ledger_rows()] == ["smoke", "full-ft"]
    measured = json.loads((served.run_folder() / "smoke" / "smoke.json").read_text())
    assert (measured["rung"], measured["steps"]) == ("full-ft", 50)
    assert 0 < measured["step_median_s"] <= measured["step_p95_s"] < measured["load_s"]
    assert "full-ft, estimated from 2 earlier runs" in served.run("plan").stdout


def test_a_language_model_is_smoked_on_a_cloud_under_five_dollars_and_thirty_minutes(served, tmp_path):
    torch.manual_seed(0)
    GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=32, n_embd=16, n_layer=1, n_head=2)).save_pretrained(
        tmp_path / "lm"
    )
    served.configure(compute=[QUICK_MODAL], recipe={"learning_rate": 0.01})
    assert "at most 32 tokens" in served.run("smoke", "--model", tmp_path / "lm", expect=2).stderr
    with serving_modal() as modal:
        served.env.update(modal.environment)
        done = served.run("smoke", "--model", tmp_path / "lm", "--seq-len", "16", "--steps", "20", "-y", "--json")
    result, [lease] = json.loads(done.stdout), served.books.leases()
    assert result["smoke"]["last_loss"] < result["smoke"]["first_loss"]
    assert result["smoke"]["steps"] == 20
    assert result["cost_usd"] > 0
    assert "at most $5.00" in done.stderr
    assert (lease.deadline - lease.created_at).total_seconds() == pytest.approx(1800, abs=1)


@pytest.mark.long
def test_smoke_trains_smollm(served):
    options = "--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--batch", "1", "--seq-len", "32", "--steps", "5"
    measured = served.json("smoke", *options)["smoke"]
    assert measured["last_loss"] < measured["first_loss"]
    assert measured["peak_memory_mb"] > 135 * 16


@pytest.mark.parametrize(
    ("setting", "trained", "reason"),
    [({"target_score": 0.8}, 1, "the target is 0.8"), ({"stop_without_gain": True}, 2, "no reliable gain over")],
)
def test_the_ladder_stops_climbing_and_copies_what_it_has(served, tiny_model, tmp_path, setting, trained, reason):
    served.configure(model=str(tiny_model), copy_to=str(tmp_path / "copy"), **setting)
    result = served.json("run", "data.csv")
    assert [rung["status"] for rung in result["rungs"]] == ["completed"] * trained + ["skipped"] * (3 - trained)
    assert reason in result["rungs"][-1]["reason"]
    copied = {path.name for path in (tmp_path / "copy" / result["run_id"]).iterdir()}
    assert copied == {"report.html", "result.json", "ship", *(rung["rung"] for rung in result["rungs"][:trained])}
