"""The commands of the README and the tutorials, taken from their pages and run in order. Paid runs go to a stand-in."""

import json
import shutil

import openpyxl
import pytest
import yaml

from tests.flows.routes import QUICK, Serve
from tests.manual import Terminal, assert_shows, blocks, steps_of
from tests.providers.rigs import QUICK_RUNPOD
from tests.standins.runpod import PLACES, serving_runpod
from tests.support import REPOSITORY, Project, booked, git, give_migrated_database, read_csv, wait_for

FILTER = REPOSITORY / "examples" / "prompt-injection"
A100 = "NVIDIA A100-SXM4-80GB"
SAVES_A_RESULT = "import os, pathlib; pathlib.Path(os.environ['RUNGWAY_OUTPUT_DIR'], 'model').write_text('trained')"


def tutorial(name):
    return (REPOSITORY / "docs" / "tutorials" / name).read_text()


@pytest.fixture
def runpod(served):
    with serving_runpod() as standin:
        served.env.update(standin.environment)
        yield standin


def fill_in(sheet, answers):
    label_of = {row["text"]: row["label"] for row in read_csv(answers)}
    workbook = openpyxl.load_workbook(sheet)
    for text, label, *_ in workbook["labels"].iter_rows(min_row=2):
        label.value = label_of[text.value]
    workbook.save(sheet)


def accuracy_of(export, project):
    scores = project.json("evaluate", export, export.parent / "messages.csv", "--project", export.parent)
    return scores["all_rows"]["metrics"]["accuracy"]


def test_the_readmes_three_ways_in(served, runpod, tmp_path):
    section = (REPOSITORY / "README.md").read_text().partition("## Three ways in")[2].partition("\n## ")[0]
    start, labelled, picking, unlabelled, own_command = steps_of(section)
    terminal, folder = Terminal(served, tmp_path), served.root / "messages"

    terminal.follow(start, labelled, picking)
    fill_in(folder / "labels" / "1.xlsx", folder / "messages.csv")
    (folder / "train.py").write_text(SAVES_A_RESULT)
    terminal.follow(unlabelled, own_command)

    assert accuracy_of(folder / "router", served) > 0.85
    assert accuracy_of(folder / "sorter", served) > 0.65
    assert [path.read_text() for path in folder.glob("runs/*/command/model")] == ["trained"]
    assert (len(runpod.pods), runpod.live_pods(), served.processes()) == (1, [], [])


def test_the_tutorial_without_labels_ends_with_a_good_export(served, tmp_path):
    Terminal(served, tmp_path).follow(*steps_of(tutorial("unlabelled.md")))

    assert accuracy_of(served.root / "inbox" / "router", served) > 0.75
    assert served.processes() == []


def test_the_first_tutorial_ends_with_a_paid_run(served, runpod, tmp_path):
    Terminal(served, tmp_path).follow(*steps_of(tutorial("labelled.md")))

    project = served.root / "messages"
    assert len(runpod.pods) == 2, "one for `doctor --live`, and one for the run"
    assert (runpod.live_pods(), runpod.live_volumes(), served.processes()) == ([], [], [])
    assert booked(project) == pytest.approx(runpod.charged(), abs=0.005)
    assert 0 < booked(project) < 1
    for name in ("first", "rented"):
        assert json.loads((project / "runs" / name / "ship" / "classifier.json").read_text())["parts"]
        assert (project / "runs" / name / "report.html").exists()


@pytest.fixture
def small_encoder(tmp_path):
    """It stands for ModernBERT-base: the same architecture with two narrow layers, and the words of these prompts."""
    import torch
    from transformers import BertTokenizer, ModernBertConfig, ModernBertModel

    texts = [row["text"] for row in read_csv(FILTER / "prompts.csv")]
    tokenizer = BertTokenizer().train_new_from_iterator(texts, vocab_size=2000)
    marks = {"pad": tokenizer.pad_token_id, "cls": tokenizer.cls_token_id, "sep": tokenizer.sep_token_id}
    marks |= {"bos": marks["cls"], "eos": marks["sep"]}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = ModernBertConfig(
        vocab_size=len(tokenizer), **sizes, **{f"{name}_token_id": id for name, id in marks.items()}
    )
    torch.manual_seed(0)
    ModernBertModel(config).save_pretrained(tmp_path / "encoder")
    tokenizer.save_pretrained(tmp_path / "encoder")
    return tmp_path / "encoder"


def test_the_prompt_injection_filter(served, runpod, small_encoder, tmp_path):
    page = tutorial("prompt-injection.md")
    assert blocks(page, "yaml") == [(FILTER / "rungway.yaml").read_text()]
    by_source, promising, exporting, serving, checking = steps_of(page)
    shutil.copytree(FILTER, served.root, dirs_exist_ok=True)
    settings = yaml.safe_load((FILTER / "rungway.yaml").read_text())
    quicker = {"model": str(small_encoder), "recipe": {"epochs": 1}, "compute": [settings["compute"][0] | QUICK_RUNPOD]}
    served.configure(**settings | quicker)
    runpod.sold_out = {(A100, place) for place in PLACES}
    terminal = Terminal(served, tmp_path)

    for commands, shown in (by_source, promising, exporting):
        printed = terminal.type_in(commands)
        for line in shown.splitlines():  # Another encoder puts the sources in another order.
            assert_shows(printed, line)

    sources = json.loads((served.root / "runs/by-source/result.json").read_text())["ship"]["groups"]
    assert {source["value"] for source in sources} == {"chat", "coding", "email", "support", "web"}
    rule = json.loads((served.root / "runs/filter/result.json").read_text())["ship"]["rule"]
    assert (rule["max_fpr"], rule["shortfall"]) == (0.01, None)
    assert rule["metrics"]["fpr"] <= 0.01 < 0.3 < rule["metrics"]["recall"]
    rented = [row for row in served.ledger_rows() if row["provider"] == "runpod"]
    trained = [(row["target"], row["gpu"]) for row in rented if row["outcome"] == "completed"]
    assert trained == [(rung, "NVIDIA A100 80GB PCIe") for rung in ("frozen-probe", "lora", "full-ft")] * 2
    assert {row["outcome"] for row in rented if row["gpu"] == A100} == {"no-capacity"}

    assert serving[0].startswith("rungway serve ")
    served.configure(**settings | quicker | {"rungs": ["classical-floor", "frozen-probe"]})
    assert let_the_schedule_fire(served, tmp_path / "prefect") == ["Completed", "Skipped"]
    assert (runpod.live_pods(), runpod.live_volumes()) == ([], [])
    assert booked(served.root) == pytest.approx(runpod.charged(), abs=0.02)

    git(served.root, "init")
    git(served.root, "config", "user.name", "Test")
    git(served.root, "config", "user.email", "test@example.com")
    terminal.follow(checking)
    assert_the_workflow_guards_the_ledger(served, tmp_path)


def let_the_schedule_fire(project, prefect_home):
    """Runs `rungway serve`, and gives how two runs of the schedule ended."""
    prefect_home.mkdir()
    give_migrated_database(prefect_home)
    usual = project.env
    project.env = usual | QUICK
    route = Serve(project, prefect_home)
    route.start()
    schedule = route.schedule("ladder/default", "weekly")

    def ending_of(flow_run_id):
        wait_for(lambda: route.flow_run(flow_run_id)["end_time"], "the scheduled run", 600)
        return route.flow_run(flow_run_id)["state_name"]

    first = ending_of(route.fire(schedule))
    second = ending_of(route.start_run("ladder/default", **schedule["parameters"]))
    route.process.terminate()
    route.process.communicate(timeout=120)
    project.env = usual
    return [first, second]


def assert_the_workflow_guards_the_ledger(project, tmp_path):
    """A runner has only the checkout, and no journal."""
    *_, last_step = yaml.safe_load((project.root / ".github/workflows/ledger.yml").read_text())["jobs"]["check"][
        "steps"
    ]
    _, *words = last_step["run"].split()
    git(tmp_path, "clone", str(project.root), "checkout")
    with Project(tmp_path / "checkout") as runner:
        runner.env["XDG_STATE_HOME"] = str(tmp_path / "runner-state")
        assert runner.json(*words)["total_usd"] == pytest.approx(booked(project.root))
        runner.run("ledger", "add", "judge", "200")
        runner.run(*words, expect=3)
