import random
import re
import shutil
import sys
from pathlib import Path

import pytest

from rungway.data.settings import DataSettings
from rungway.jobs.run import Run
from rungway.ladder.rows import rows_of_model
from rungway.ladder.work import LadderWork
from rungway.models.export.build import export_model
from rungway.providers.protocol import Offer
from rungway.settings.loading import flag_layer
from rungway.trainer.context import JobContext
from rungway.trainer.job import run_job
from rungway.trainer.spec import SPEC_FILE
from tests.support import FILLER, TOPICS, labelled_rows, new_run, paired_rows, tagged_rows, write_csv

KINDS = {
    "single": (labelled_rows(110), {}),
    "several": ([(text, "|".join(tags)) for text, tags in tagged_rows(110)], {"data": {"multi_label": True}}),
    "pairs": (paired_rows(110), {"header": ("text", "other", "label"), "data": {"pair_column": "other"}}),
}


def hard_rows(count, seed=0):
    """Each text has two words of its topic and one of any, in classes of equal size."""
    rng = random.Random(seed)
    words = [word for topic_words in TOPICS.values() for word in topic_words]
    labels = [list(TOPICS)[n % 3] for n in range(count)]
    texts = ([rng.choice(TOPICS[label]), *rng.choices(words, k=2), *rng.choices(FILLER, k=5)] for label in labels)
    return list(zip(map(" ".join, texts), labels, strict=True))


def draft(root, run_id, rows, header=("text", "label"), **settings):
    data = {"train": str(write_csv(root / f"{run_id}.csv", rows, header)), **settings.pop("data", {})}
    return LadderWork.draft(new_run(root, run_id, data=data, **settings))


def train(root, run_id, rows, **settings):
    """Trains each rung for real, straight into the run's folder."""
    job = root / "job"
    job.mkdir(exist_ok=True)
    work = draft(root, run_id, rows, **settings)
    run = work.run
    run.save()
    for target in work.demands():
        shutil.copytree(run.path / "data", job, dirs_exist_ok=True)
        (job / SPEC_FILE).write_bytes(target.job(Offer(0, rented=False, remote=False), []).files[f"inputs/{SPEC_FILE}"])
        assert run_job(JobContext(job, run.outputs(target.name), job, job / "events.jsonl")) == 0
        target.score()
    return work


def ship(root, run_id, rows, **settings):
    """Gives the document of `run --json`, and the run."""
    work = train(root, run_id, rows, **settings)
    work.ship()
    work.conclude()
    return work.results(), work.run


def with_rule(folder, **rule):
    """Does to the run in that folder what `threshold` does."""
    work = LadderWork(Run.open(folder.parents[1], folder.name).configure(None, flag_layer(folder, **rule)))
    work.change_rule()
    return work.results()


def export(model, out, format_name="onnx", *, texts=None, **options):
    """Does what the command does. `texts` is the file of `--data`."""
    data = DataSettings(train=texts and str(texts))
    return export_model(model, format_name, out, data, rows_of_model=rows_of_model, **options)


def code_in_card(folder):
    [code] = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    return code


def from_the_card(folder):
    """Runs the card's code as if Python had been started in its folder, and gives the model that it loads."""
    variables = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        try:
            exec(code_in_card(Path(folder)), variables)
        finally:
            sys.modules.pop("predict", None)
    return variables["model"]


def predictions_of(model, rows):
    return [answer["prediction"] for answer in model.answers(rows)]


def probabilities_of(model, rows):
    return [list(answer["probabilities"].values()) for answer in model.answers(rows, probabilities=True)]


def all_parts(candidates, *_):
    """The choice is tested on its own. This takes all parts, which a random encoder would never earn."""
    parts = list(dict.fromkeys(part for candidate in candidates for part in candidate.parts))
    blend = type(candidates[0])(candidates[0].corpus, parts)
    blend.blend.weights[:] = [0.1, 0.2, 0.3, 0.4][: len(parts)]
    return blend
