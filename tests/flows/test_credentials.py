"""Plants credentials in a run over both clouds, and looks for them in all that the run left."""

import base64

import pytest

from tests.providers.rigs import QUICK_MODAL, QUICK_RUNPOD
from tests.standins.modal import TOKEN_SECRET, serving_modal
from tests.standins.runpod import KEY, PLACES, serving_runpod
from tests.support import give_migrated_database

PLANTED = {"HF_TOKEN": "hf_plantedHubToken", "WANDB_API_KEY": "planted-wandb-key"}


@pytest.mark.slow
def test_no_log_record_or_database_holds_a_credential(project, tmp_path, tiny_model):
    pods = QUICK_RUNPOD | {"gpu_order": ["L40S"], "datacenters": PLACES[:1]}
    project.configure(compute=[pods, QUICK_MODAL], model=str(tiny_model))
    project.write(".env", f"WANDB_API_KEY={PLANTED['WANDB_API_KEY']}")
    give_migrated_database(tmp_path / "prefect")
    with serving_runpod() as runpod, serving_modal() as modal:
        project.env.update(runpod.environment | modal.environment | PLANTED, PREFECT_HOME=str(tmp_path / "prefect"))
        runpod.next_creates += ["500-before"]
        said = [project.run("run", "data.csv", "--rungs", "frozen-probe", "-y")]
        secret = "--secret", "WANDB_API_KEY", "--", "sh", "-c", 'echo "${#WANDB_API_KEY} characters"; exit 1'
        said += [project.run("exec", "--cap", "1", "-y", *secret, expect=1)]
        said += [project.run(*words.split()) for words in ("report", "gpus", "ledger reconcile", "doctor")]
    assert [row["provider"] for row in project.ledger_rows()] == ["runpod", "modal", "runpod"]
    assert "17 characters" in said[1].stderr

    left = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != ".env"}
    left["terminal"] = "".join(done.stdout + done.stderr for done in said).encode()
    assert b"17 characters" in b"".join(content for path, content in left.items() if "prefect.db" in str(path))
    for secret in (each.encode() for each in (KEY, TOKEN_SECRET, *PLANTED.values())):
        forms = secret, base64.b64encode(secret), secret.hex().encode()
        assert [path for path, content in left.items() if any(form in content for form in forms)] == []
