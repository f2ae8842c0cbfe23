"""How long a rung takes on an offer, and how much memory it needs.

The figures come from first principles, with rough constants. What matters is that they grow as the work does, so that
what the project's earlier leases measured can correct them.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median

from rungway.errors import ConfigError
from rungway.events import Progress
from rungway.jobs.demand import Estimate, peak_tflops
from rungway.jobs.logs import job_events
from rungway.jobs.run import Run, readable_runs
from rungway.ladder.record import Training, training_of, training_runs
from rungway.leasing.events import JobEnded, Resumed, UnitDone, UnitStarted
from rungway.ledger.books import Books
from rungway.ledger.leases import Lease
from rungway.models.encoder_facts import Size
from rungway.providers.protocol import Offer
from rungway.settings.schema import SMOKE
from rungway.trainer.cores import cpu_flops
from rungway.trainer.gpus import GPUS, best_match
from rungway.trainer.memory import token_budget
from rungway.trainer.recipe import EFFECTIVE_BATCH, Recipe
from rungway.trainer.rungs.table import RUNGS, Rung
from rungway.trainer.spec import SMOKE_FILE
from rungway.wording import counted

RUNS_LOOKED_AT = 30
SAMPLES_USED = 3
LOCAL_SET_UP_S = 3.0
ENCODER_SET_UP_S = 12.0
LATE_CONTROLLER_S = 600
SHARE_OF_PEAK = 0.25
MOST_KNOWN = 0.5
"""A probe that was given more of its vectors than this says little about the machine's speed."""


@dataclass(frozen=True)
class Sample:
    """What an earlier lease took, beside what the figures here would have said."""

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
    comparable = [sample for sample in history if _is_comparable(sample, rung, offer)]
    if not comparable:
        fixed_s = offer.usual_boot_s + (LOCAL_SET_UP_S if rung.local else ENCODER_SET_UP_S)
        return Estimate(fixed_s, modelled_s, 2.0, "token counts and the hardware's rating")
    model_name = training.model.name if training.model else None

    def has_same_model(sample: Sample) -> bool:
        return rung.local or sample.model == model_name

    def likeness(sample: Sample) -> tuple[bool, bool]:
        return sample.rung == rung, has_same_model(sample)

    closest = max(comparable, key=likeness)
    used = [sample for sample in comparable if likeness(sample) == likeness(closest)][:SAMPLES_USED]
    # A sum weighs long runs the most, and they say the most about speed.
    factor = sum(sample.work_s for sample in used) / sum(sample.modelled_s for sample in used)
    # Booting and loading are the same for every rung, and a project's first lease is slower than those that follow.
    loading_alike = [sample for sample in comparable if has_same_model(sample) == has_same_model(closest)]
    fixed_s = median(sample.fixed_s for sample in loading_alike[: 3 * SAMPLES_USED])
    kind = "smoke run" if all(sample.lease.target == SMOKE for sample in used) else "run"
    source = counted(len(used), f"earlier {kind}")
    if all(likeness(closest)):
        return Estimate(fixed_s, factor * modelled_s, 1.15, source)
    return Estimate(fixed_s, factor * modelled_s, 1.5, f"{source} of another rung or model")


def _is_comparable(sample: Sample, rung: Rung, offer: Offer) -> bool:
    was_remote = sample.lease.provider != "local"
    return sample.lease.gpu == offer.gpu and was_remote == offer.remote and sample.rung.local == rung.local


def read_history(project: Path) -> list[Sample]:
    """Gives the newest first. Only a lease that began its work afresh and finished it shows what that work takes."""
    runs = {run.run_id: run for run in training_runs(islice(readable_runs(project), RUNS_LOOKED_AT))}
    samples: list[Sample] = []
    books = Books(project)
    leases = (lease for run_id in runs for lease in books.select(run_id=run_id))
    for lease in sorted(leases, key=lambda lease: lease.created_at, reverse=True):
        if lease.outcome == "completed" and lease.target in (*RUNGS, SMOKE):
            with suppress(ConfigError, KeyError):
                sample = _sample(runs[lease.run_id], lease)
                if sample:
                    samples.append(sample)
    return samples


def _sample(run: Run, lease: Lease) -> Sample | None:
    training = training_of(run)
    events = job_events(run, lease, JobEnded, Progress, Resumed, UnitStarted, UnitDone)
    first_time = {type(event): event.time for event in reversed(events)}
    if lease.gone_at is None or Resumed in first_time:  # a resumed job did only part of its work
        return None
    idle_s = lease.gone_at.timestamp() - first_time[JobEnded]
    if idle_s > LATE_CONTROLLER_S:  # the lease's time then includes a long wait for its controller
        return None
    done_times = [event.time for event in events if isinstance(event, UnitDone)]
    work_s = max(done_times, default=first_time[JobEnded]) - first_time[UnitStarted]
    fixed_s = max(lease.seconds(lease.gone_at) - work_s, 0)
    if lease.target == SMOKE:
        measured = run.read_json(f"{SMOKE}/{SMOKE_FILE}")
        rung = RUNGS[measured["rung"]]
        work_s = measured["steps"] * measured["step_mean_s"]
        modelled_s = measured["steps"] * step_seconds(training, rung, lease.gpu)
    else:
        rung = RUNGS[lease.target]
        if rung.only_embeds and training.known_share > MOST_KNOWN:
            return None
        recipe = training.recipe_of(rung.name)
        embeds = any(isinstance(event, Progress) and event.phase == "embedding" for event in events)
        modelled_s = work_seconds(training, rung, recipe, lease.gpu, len(done_times), embeds, lease.gpu_count)
    return Sample(lease, rung, training.model.name if training.model else None, fixed_s, work_s, modelled_s)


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
        return Speed(cpu_flops(), 3.5, 2e-3, 2.5e-9)
    peak = peak_tflops(gpu)
    return Speed(peak * 1e12 * SHARE_OF_PEAK, 1.5, 2e-3, 6e-9 / peak)


def work_seconds(
    training: Training, rung: Rung, recipe: Recipe, gpu: str | None, cells: int, embeds: bool, gpu_count: int = 1
) -> float:
    """Counts from the first unit's start to the last one's end. A job `embeds` if it has no probe to start from."""
    fit_s = training.rows * training.train_share * len(training.labels) * 5e-6
    if rung.local or training.size is None:
        return cells * (0.2 + training.characters * rung.seconds_a_character + fit_s)
    size = training.size
    speed = speed_of(gpu)
    embedding_s = _forward_seconds(size, speed) * size.distinct_tokens / size.tokens * (1 - training.known_share)
    if rung.only_embeds:
        return embedding_s
    steps = math.ceil(training.rows * training.train_share / EFFECTIVE_BATCH)
    epoch_s = steps * step_seconds(training, rung, gpu) + training.scored_share * _forward_seconds(size, speed)
    turns = math.ceil(cells / gpu_count)
    first_head_s = 0.0
    if embeds and not training.paired:
        first_head_s = embedding_s + turns * fit_s / 4
    # The cell that is kept ends by embedding its training rows too.
    keeps_vectors = not training.paired and not training.cells[0].is_whole
    tuned_vectors_s = training.train_share * _forward_seconds(size, speed) if keeps_vectors else 0
    return turns * recipe.epochs * epoch_s + first_head_s + tuned_vectors_s


def step_seconds(training: Training, rung: Rung, gpu: str | None) -> float:
    assert training.size is not None
    size = training.size
    speed = speed_of(gpu)
    update_s = size.parameters * speed.update_s_a_parameter if rung.tunes_encoder else 0
    passes_s = rung.passes * _forward_seconds(size, speed) * EFFECTIVE_BATCH / training.rows
    return passes_s + _micro_batches(training, rung, gpu) * size.layers * speed.step_s_a_layer + update_s


def _micro_batches(training: Training, rung: Rung, gpu: str | None) -> int:
    """Counts the micro-batches of an average step. On a GPU, each costs the host the same time whatever its size."""
    known = best_match(gpu, GPUS) if gpu else None
    if training.size is None or known is None:
        return 1
    if training.experiment.recipe.batching == "table":
        return known.batch.grad_accum
    budget = token_budget(known.batch, training.size.footprint.tokens_held(rung, known.memory_gb * 1e9))
    tokens_a_step = training.size.tokens * EFFECTIVE_BATCH / training.rows
    return min(math.ceil(tokens_a_step / budget), EFFECTIVE_BATCH)


def least_memory_gb(size: Size, rung: Rung) -> float:
    """Adds up the weights, the optimiser's state, and the longest row alone with its activations recomputed."""
    layer_inputs = 0 if rung.only_embeds else 4 * size.width * size.layers
    return (size.footprint.bytes_for(rung, size.longest // size.layers) + size.longest * layer_inputs) / 1e9


def stored_gb(size: Size, rung: Rung, cells: int) -> int:
    """A job keeps the model on its machine, and the last two checkpoints of each cell that is in training."""
    if not rung.tunes_encoder:
        return 1
    checkpoints = 2 * 12 * size.parameters * cells
    return math.ceil((4 * size.parameters + checkpoints) / 1e9) + 1


def _forward_seconds(size: Size, speed: Speed) -> float:
    attention = 4 * size.width * size.attended_pairs * speed.attention_penalty
    return (2 * size.block_parameters * size.tokens + attention) / speed.flops
