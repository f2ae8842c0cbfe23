"""How long a rung takes on an offer, and how much memory it needs.

The figures come from first principles, with rough constants. What matters is that they grow as the work does, so that
what the project's earlier leases measured can correct them.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median

from rungway.errors import ConfigError
from rungway.events import Progress
from rungway.jobs.logs import job_events
from rungway.jobs.run import Run, readable_runs
from rungway.ladder.record import Training
from rungway.leasing.events import JobEnded, Resumed, UnitDone, UnitStarted
from rungway.ledger.books import Books
from rungway.ledger.leases import Lease
from rungway.models.encoder_facts import Size
from rungway.providers.protocol import Offer
from rungway.settings.schema import SMOKE
from rungway.trainer.gpus import GPUS, best_match
from rungway.trainer.memory import token_budget
from rungway.trainer.recipe import EFFECTIVE_BATCH, Recipe
from rungway.trainer.rungs.table import RUNGS, Rung
from rungway.trainer.spec import SMOKE_FILE
from rungway.wording import counted

BUFFER = 1.2
RUNS_LOOKED_AT, SAMPLES_USED = 30, 3
LOCAL_SET_UP_S, ENCODER_SET_UP_S = 3.0, 12.0
PEAKS = {name.partition("-")[0]: gpu.peak_tflops for name, gpu in GPUS.items()}  # whatever its memory
UNLISTED_PEAK, SHARE_OF_PEAK = 60, 0.25
FLOPS_A_CORE = 5e10


@dataclass(frozen=True)
class Estimate:
    fixed_s: float
    """Boot, set-up and transfer."""
    work_s: float
    spread: float
    """The factor by which it may be off, either way."""
    source: str

    @property
    def seconds(self) -> float:
        return self.fixed_s + self.work_s

    @property
    def range_s(self) -> tuple[float, float]:
        return self.seconds / self.spread, self.seconds * self.spread * BUFFER


@dataclass(frozen=True)
class Sample:
    lease: Lease
    rung: Rung
    model: str | None
    fixed_s: float
    work_s: float
    modelled_s: float


def estimate(
    training: Training, rung: Rung, recipe: Recipe, offer: Offer, history: list[Sample], cells: int, embeds: bool
) -> Estimate:
    modelled_s = work_seconds(training, rung, recipe, offer.gpu, cells, embeds, offer.gpu_count)
    wanted = offer.gpu, offer.remote, rung.local
    alike = [each for each in history if (each.lease.gpu, each.lease.provider != "local", each.rung.local) == wanted]
    if not alike:
        fixed_s = offer.usual_boot_s + (LOCAL_SET_UP_S if rung.local else ENCODER_SET_UP_S)
        return Estimate(fixed_s, modelled_s, 2.0, "token counts and the hardware's rating")

    def likeness(sample: Sample) -> tuple[bool, bool]:
        return sample.rung == rung, rung.local or sample.model == (training.model and training.model.name)

    best = max(map(likeness, alike))
    used = [sample for sample in alike if likeness(sample) == best][:SAMPLES_USED]
    # A sum weighs long runs the most, and they say the most about speed.
    factor = sum(sample.work_s for sample in used) / sum(sample.modelled_s for sample in used)
    kind = "smoke run" if all(sample.lease.target == SMOKE for sample in used) else "run"
    source = counted(len(used), f"earlier {kind}") + ("" if all(best) else " of another rung or model")
    # Booting and loading are the same for every rung, and a project's first lease is slower than those that follow.
    fixed_s = median(each.fixed_s for each in [one for one in alike if likeness(one)[1] == best[1]][: 3 * SAMPLES_USED])
    return Estimate(fixed_s, factor * modelled_s, 1.15 if all(best) else 1.5, source)


def read_history(project: Path) -> list[Sample]:
    """Newest first. Only a lease that began its work afresh and finished it says what that work takes."""
    runs = {run.run_id: run for run in islice(readable_runs(project), RUNS_LOOKED_AT) if run.record.training}
    samples: list[Sample] = []
    books = Books(project)
    leases = (lease for run_id in runs for lease in books.select(run_id=run_id))
    for lease in sorted(leases, key=lambda lease: lease.created_at, reverse=True):
        if lease.outcome == "completed" and lease.target in (*RUNGS, SMOKE):
            with suppress(ConfigError, KeyError):
                samples += _sample(runs[lease.run_id], lease)
    return samples


def _sample(run: Run, lease: Lease) -> Iterator[Sample]:
    events, training = job_events(run, lease, JobEnded, Progress, Resumed, UnitStarted, UnitDone), run.training
    first = {type(event): event.time for event in reversed(events)}
    # A controller that came back late booked the wait, and a resumed job did only part of its work.
    if lease.gone_at is None or Resumed in first or lease.gone_at.timestamp() - first[JobEnded] > 600:
        return
    done = [event.time for event in events if isinstance(event, UnitDone)]
    work_s = max(done, default=first[JobEnded]) - first[UnitStarted]
    fixed_s = max(lease.seconds(lease.gone_at) - work_s, 0)
    if lease.target == SMOKE:
        measured = run.read_json(f"{SMOKE}/{SMOKE_FILE}")
        rung, work_s = RUNGS[measured["rung"]], measured["steps"] * measured["step_mean_s"]
        modelled_s = measured["steps"] * step_seconds(training, rung, lease.gpu)
    else:
        rung, embeds = RUNGS[lease.target], any(isinstance(e, Progress) and e.phase == "embedding" for e in events)
        modelled_s = work_seconds(
            training, rung, training.recipe_of(rung.name), lease.gpu, len(done), embeds, lease.gpu_count
        )
    yield Sample(lease, rung, training.model.name if training.model else None, fixed_s, work_s, modelled_s)


@dataclass(frozen=True)
class Speed:
    flops: float
    attention_penalty: float
    """How much slower attention is than the other layers, for the same arithmetic."""
    step_s_a_layer: float
    """What a step costs however small it is."""
    update_s_a_parameter: float


def speed_of(gpu: str | None) -> Speed:
    if gpu is None:
        return Speed(FLOPS_A_CORE * min(os.cpu_count() or 1, 16), 3.5, 2e-3, 2.5e-9)
    peak = best_match(gpu, PEAKS) or UNLISTED_PEAK
    return Speed(peak * 1e12 * SHARE_OF_PEAK, 1.5, 2e-3, 6e-9 / peak)


def work_seconds(
    training: Training, rung: Rung, recipe: Recipe, gpu: str | None, cells: int, embeds: bool, gpu_count: int = 1
) -> float:
    """From the first unit's start to the last one's end. `embeds` if it has no probe's head to start from."""
    fit_s = training.rows * training.train_share * len(training.labels) * 5e-6
    if rung.local or training.size is None:
        return cells * (0.2 + training.characters * rung.seconds_a_character + fit_s)
    size, speed = training.size, speed_of(gpu)
    embedding_s = _forward_seconds(size, speed) * size.distinct_tokens / size.tokens
    if rung.only_embeds:
        return embedding_s
    steps = math.ceil(training.rows * training.train_share / EFFECTIVE_BATCH)
    epoch_s = steps * step_seconds(training, rung, gpu) + training.scored_share * _forward_seconds(size, speed)
    turns = math.ceil(cells / gpu_count)
    return turns * recipe.epochs * epoch_s + (embedding_s + turns * fit_s / 4 if embeds and not training.paired else 0)


def step_seconds(training: Training, rung: Rung, gpu: str | None) -> float:
    assert training.size is not None
    size, speed = training.size, speed_of(gpu)
    update_s = size.parameters * speed.update_s_a_parameter if rung.tunes_encoder else 0
    passes_s = rung.passes * _forward_seconds(size, speed) * EFFECTIVE_BATCH / training.rows
    return passes_s + _micro_batches(training, rung, gpu) * size.layers * speed.step_s_a_layer + update_s


def _micro_batches(training: Training, rung: Rung, gpu: str | None) -> int:
    """Those of an average step, as the trainer splits it. On a GPU each one costs the host the same."""
    if training.size is None or gpu is None or (known := best_match(gpu, GPUS)) is None:
        return 1
    if training.experiment.recipe.batching == "table":
        return known.batch.grad_accum
    budget = token_budget(known.batch, training.size.footprint.tokens_held(rung, known.memory_gb * 1e9))
    return min(math.ceil(training.size.tokens * EFFECTIVE_BATCH / training.rows / budget), EFFECTIVE_BATCH)


def least_memory_gb(size: Size, rung: Rung) -> float:
    """The weights, the optimiser's state, and the longest row alone with its activations recomputed."""
    footprint, layer_inputs = size.footprint, 0 if rung.only_embeds else 4 * size.width * size.layers
    return (footprint.bytes_for(rung, size.longest // size.layers) + size.longest * layer_inputs) / 1e9


def stored_gb(size: Size, rung: Rung, cells: int) -> int:
    """What a job keeps on a machine: the model, and for each cell in training a checkpoint and the one before it."""
    checkpoints = 2 * 12 * size.parameters * cells
    return math.ceil((4 * size.parameters + checkpoints) / 1e9) + 1 if rung.tunes_encoder else 1


def _forward_seconds(size: Size, speed: Speed) -> float:
    attention = 4 * size.width * size.attended_pairs * speed.attention_penalty
    return (2 * size.block_parameters * size.tokens + attention) / speed.flops
