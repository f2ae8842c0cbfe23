"""What is in examples/, run as its README says."""

import inspect
import json
import shutil
import signal
import sys

import httpx
import pytest
import typer

import rungway
from rungway.cli.app import app
from rungway.jobs.series.units import trials_of
from rungway.settings.loading import load_config
from tests.support import REPOSITORY, read_csv, wait_for

EXAMPLES = REPOSITORY / "examples"


SETS = {
    "cross-validation.yaml": (
        lambda config: (config.data.folds, config.rungs),
        (5, ["classical-floor", "frozen-probe"]),
    ),
    "metered.yaml": (lambda config: config.compute, [{"provider": "local", "gpus": 1, "hourly_rate_usd": "1.80"}]),
    "sweep.yaml": (
        lambda config: list(trials_of(config.sweep).values()),
        [{"learning_rate": rate, "lora_r": rank} for rate in ("1e-4", "1e-3") for rank in ("4", "16")],
    ),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_each_file_of_settings_sets_what_the_readme_says(tmp_path, path):
    pick, expected = SETS[path.name]
    assert pick(load_config(tmp_path, path)) == expected


def test_the_python_api(served):
    done = served.run(EXAMPLES / "from_python.py", "data.csv", "rain and snow", program=[sys.executable])
    assert done.stdout == "NA, by a model with an accuracy of 1.00\nThe project has spent $0.00\n"


def test_the_python_api_has_every_option_of_the_command():
    flags = {each.opts[0].lstrip("-").replace("-", "_") for each in typer.main.get_command(app).commands["run"].params}
    assert flags ^ set(inspect.signature(rungway.run).parameters) == {"json", "cap", "cap_usd"}


def test_the_python_api_raises_what_the_command_would_say(project):
    with pytest.raises(rungway.RungwayError, match="missing") as raised:
        rungway.run("-missing.csv", project=project.root)
    assert raised.value.exit_code == 2
    project.spend(250)
    with pytest.raises(rungway.RungwayError) as raised:
        rungway.check_ledger(project=project.root)
    assert (raised.value.exit_code, raised.value.result["level"]) == (3, "hard-cap")
    with pytest.raises(rungway.RungwayError, match="not a model"):
        rungway.Classifier(project.root)


def test_the_shard_job(served):
    shutil.copy(EXAMPLES / "shards" / "count_primes.py", served.root)
    served.run("map", "--items", "10", "--machines", "2", "--", "python", "count_primes.py", "{item}")
    assert sum(int(path.read_text()) for path in served.run_folder().glob("outputs/*/primes.txt")) == 78_498


def test_the_service_answers_from_an_int8_export(served):
    data = REPOSITORY / "rungway/example/messages.csv"
    assert "[INFO]" not in served.run(EXAMPLES / "service/build.sh", data, program=["sh"]).stderr
    rows, model = read_csv(data)[::5], rungway.Classifier(served.run_folder())
    assert sum(path.stat().st_size for path in served.root.glob("router/*/encoder.onnx")) in range(1, 30_000_000)
    service = served.start(EXAMPLES / "service/serve.py", "router", "--port", "0", program=[sys.executable])
    with httpx.Client(base_url=service.stdout.readline().split()[-1], trust_env=False, timeout=120) as client:
        texts = [*(row["text"] for row in rows), "Pluto was found in 1930."]
        answers = client.post("/classify", json={"texts": texts}).json()["answers"]
        assert client.get("/").json() == {"labels": model.labels}
        mixed = client.post("/classify", json={"texts": [1, " ", "Hello"]}).json()["answers"]
        assert ["error" in each for each in mixed] == [True, True, False]
        for body in ("", "{", '{"texts": "one"}'):
            assert client.post("/classify", content=body).status_code == 400, body
    same = [ours["prediction"] == theirs for ours, theirs in zip(answers, model.predict(texts), strict=True)]
    assert (sum(same) >= 0.97 * len(texts), answers[-1]["abstained"]) == (True, True)
    service.send_signal(signal.SIGINT)
    service.communicate()


@pytest.mark.long
def test_the_image_classifier_resumes_from_its_checkpoint(served):
    shutil.copy(EXAMPLES / "own-script" / "train_digits.py", served.root)
    controller = served.start("exec", "--resumable", "--", "python", "train_digits.py", "--epochs", "60")
    wait_for(
        lambda: any("epoch 3:" in log.read_text() for log in served.root.glob("runs/*/leases/*/job.log")), "epochs"
    )
    controller.send_signal(signal.SIGINT)
    served.finish(controller, expect=130)
    assert "resuming after epoch" in served.run("resume").stderr
    assert json.loads((served.run_folder() / "command" / "metrics.json").read_text())["accuracy"] > 0.9
