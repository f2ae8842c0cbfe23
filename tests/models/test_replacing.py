"""Whatever stops `threshold`, shipping or `export`, and whoever reads meanwhile, there is one whole model."""

import itertools
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from rungway import Classifier
from rungway.errors import ConfigError, ExportError
from rungway.jobs.run import Run
from rungway.ladder.work import LadderWork
from rungway.trainer import replacing
from rungway.trainer.inference import read_unmixed
from tests.ladder.helpers import export, hard_rows, ship, with_rule
from tests.support import REPOSITORY, no_file_larger_than

TEXTS = [text for text, _ in hard_rows(20, seed=1)]
CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "ctypes.dlopen"}
"""Python's audit events that come before a change on disk. The exchange of two folders is called through ctypes."""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("replacing")
    run = ship(root, "run", hard_rows(60), rungs=["classical-floor"], recipe={"tfidf_c": 2}, max_abstain=0.1)[1]
    export(run.outputs("classical-floor"), root / "router")
    return root


@pytest.fixture
def root(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "project")


def threshold(root):
    with_rule(root / "runs/run", max_abstain=0.6)


def shipping(root):
    LadderWork(Run.open(root, "run").configure(None, {"max_latency_ms": 1e6, "max_abstain": 0.6})).ship()


def exporting(root):
    export(root / "runs/run", root / "router")


def answers(root):
    exported = runpy.run_path(str(root / "router/predict.py"))["Model"](root / "router")
    evidence = json.loads((root / "runs/run/ship/evidence.json").read_text())
    return Classifier(root / "runs/run").answers(TEXTS), evidence["asked"], list(map(exported.answer, TEXTS))


def drafts(root):
    return [path.name for folder in (root, root / "runs/run") for path in folder.glob(".*.*") if path.is_dir()]


def start(action, root, signal_at):
    """Runs the action in a process that sends itself `signal_at(number)` before each of its file operations."""
    if child := os.fork():
        return child
    operations = itertools.count()

    def strike(event, details):
        if event in CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            os.kill(os.getpid(), signal_at(next(operations)))

    try:
        sys.addaudithook(strike)
        action(root)
    finally:
        os._exit(0)


def strike_everywhere(name, trained, root):
    """It runs in a process of its own, which has no threads to fork."""
    action, trained, root = globals()[name], Path(trained), Path(root)

    def put_back():
        for folder in ("runs/run/ship", "router"):
            shutil.rmtree(root / folder)
            shutil.copytree(trained / folder, root / folder)

    old = answers(root)
    action(root)
    new = answers(root)
    put_back()

    # A process that is stopped leaves on disk what a kill would, so one run shows every state.
    states, child = [], start(action, root, lambda _: signal.SIGSTOP)
    while os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]):
        try:
            states.append(answers(root))
        finally:
            os.kill(child, signal.SIGCONT)
    assert len(states) > 20
    assert [state for state, _ in itertools.groupby(states)] == [old, new]

    exchanged = states.index(new)
    for strike, at in itertools.product([signal.SIGKILL, signal.SIGINT], [exchanged - 1, exchanged + 2]):
        put_back()
        os.waitpid(start(action, root, defaultdict(int, {at: strike}).__getitem__), 0)
        assert answers(root) == states[at]
        if states[at] == old:
            assert bool(drafts(root)) == (strike == signal.SIGKILL)
            action(root)
            assert (answers(root), drafts(root)) == (new, [])


@pytest.mark.slow
@pytest.mark.parametrize("action", ["threshold", "shipping", "exporting"])
def test_a_kill_at_every_file_operation_leaves_the_old_model_or_the_new_one(trained, root, action):
    code = f"import sys, {__name__} as test; test.strike_everywhere(*sys.argv[1:])"
    done = subprocess.run([sys.executable, "-c", code, action, trained, root], cwd=REPOSITORY, check=False)
    assert done.returncode == 0


def test_a_reader_begins_again_if_the_model_is_replaced_under_it(root):
    rules = []

    def read(saved):
        rules.append(saved.spec.asked["max_abstain"])
        if len(rules) == 1:
            threshold(root)
        return saved.load().answers(TEXTS)

    assert read_unmixed(root / "runs/run", read) == Classifier(root / "runs/run").answers(TEXTS)
    assert rules == [0.1, 0.6]


def test_the_reader_of_an_export_begins_again_too_and_refuses_damage(root):
    script = runpy.run_path(str(root / "router/predict.py"))

    class Overtaken(script["Model"]):
        def load(self, folder, description):
            if description["spec"]["rung"] != "ship":
                exporting(root)
            return super().load(folder, description)

    assert list(map(Overtaken(root / "router").answer, TEXTS)) == answers(root)[2]
    (terms := root / "router/classical-floor/tfidf.json").write_text(terms.read_text().replace("rain", "ruin"))
    done = subprocess.run([sys.executable, root / "router/predict.py"], input=b"rain", capture_output=True, check=False)
    assert (done.returncode, done.stdout, b"tfidf.json does not match its checksum" in done.stderr) == (2, b"", True)


def test_where_folders_cannot_be_exchanged_a_kill_between_the_renames_loses_nothing(root):
    old, model = answers(root), root / "runs/run/ship"
    model.rename(replacing.set_aside(model))
    assert Classifier(model).answers(TEXTS) == Classifier(model.parent).answers(TEXTS) == old[0]
    with_rule(model.parent, max_abstain=0.1)
    assert (answers(root), drafts(root)) == (old, [])

    (draft := root / "draft").mkdir()
    replacing._exchange_in_steps(draft, model)
    assert (list(model.iterdir()), Classifier(draft).answers(TEXTS), drafts(root)) == ([], old[0], [])
    with pytest.raises(FileNotFoundError):
        replacing._exchange_in_steps(root / "missing", draft)
    assert Classifier(draft).answers(TEXTS) == old[0]


@pytest.mark.parametrize("action", [threshold, shipping, exporting])
@pytest.mark.parametrize("room", [200, 6000])
def test_a_full_disk_is_named_and_changes_nothing(root, action, room):
    old = answers(root)
    with no_file_larger_than(room), pytest.raises(ExportError, match=r"cannot be written .* Make room"):
        action(root)
    assert (answers(root), drafts(root)) == (old, [])


@pytest.mark.parametrize("name", ["predict.py", "README.md", "export.json"])
def test_an_edited_export_is_replaced_only_when_that_is_asked_for(project, trained, name):
    out, model = shutil.copytree(trained / "router", project.root / "router"), trained / "runs/run/ship"
    (out / name).write_text(edited := (out / name).read_text().replace("onnx", "mine"))
    with pytest.raises(ConfigError, match=f"'{name}' changed after the export was written.*--overwrite"):
        export(model, out)
    assert (out / name).read_text() == edited
    export(model, out, overwrite=True)
    assert "mine" not in (out / name).read_text().split('"')
    assert (out / "neighbours.npz").exists()
