"""The time and cost of a job on an offer: `workload`'s figure, corrected by the closest thing in `history`."""

from dataclasses import dataclass
from decimal import Decimal
from statistics import median

from ledger.money import cost_of
from providers.protocol import Offer
from rungway_core.planning.cost_model import least_memory_gb, work_seconds
from rungway_core.planning.history import Sample
from rungway_core.runs.run import Training
from trainer.recipe import Recipe

BUFFER = 1.2
SAMPLES_USED = 3
SET_UP_S = {"classical-floor": 3.0, "neural": 12.0}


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

    def usd(self, offer: Offer) -> Decimal:
        return cost_of(offer.hourly_usd, self.seconds)


def estimate(
    training: Training, rung: str, recipe: Recipe, offer: Offer, history: list[Sample], cells: int, embeds: bool
) -> Estimate:
    gpu, neural = offer.gpu, rung != "classical-floor"
    modelled_s = work_seconds(training, rung, recipe, gpu, cells, embeds)
    same_hardware = [each for each in history if each.gpu == gpu and (each.provider != "local") == offer.remote]
    alike = [each for each in same_hardware if (each.rung != "classical-floor") == neural]
    if not alike:
        fixed_s = offer.usual_boot_s + SET_UP_S["neural" if neural else rung]
        return Estimate(fixed_s, modelled_s, 2.0, "token counts and the hardware's rating")
    model = training.model.name if training.model else None

    def likeness(sample: Sample) -> tuple[bool, bool]:
        return sample.rung == rung, sample.model == model or not neural

    best = max(map(likeness, alike))
    used = [sample for sample in alike if likeness(sample) == best][:SAMPLES_USED]
    # A sum weighs long runs the most, and they say the most about speed.
    factor = sum(sample.work_s for sample in used) / sum(sample.modelled_s for sample in used)
    kind = "smoke run" if all(sample.smoke for sample in used) else "run"
    source = f"{len(used)} earlier {kind}{'s' * (len(used) > 1)}" + ("" if all(best) else " of another rung or model")
    # Booting and loading are the same for every rung, and a project's first lease is slower than those that follow.
    fixed_s = median(each.fixed_s for each in [one for one in alike if likeness(one)[1] == best[1]][: 3 * SAMPLES_USED])
    return Estimate(fixed_s, factor * modelled_s, 1.15 if all(best) else 1.5, source)


def too_small(training: Training, rung: str, offer: Offer) -> str | None:
    if training.size is None or offer.memory_gb is None or rung == "classical-floor":
        return None
    needed = least_memory_gb(training.size, rung)
    return (
        f"too small: {rung} needs over {needed:.0f} GB, and it has {offer.memory_gb}"
        if needed > offer.memory_gb
        else None
    )
