"""The words of a verdict: what to ship, what to do next, and how to train it again."""

from dataclasses import dataclass
from typing import Any

from rungway.jobs.events import VerdictEntry
from rungway.ladder.advice import (
    CANNOT_TELL,
    CORRECTED_LABELS,
    DEARER_RUNG,
    MORE_LABELS,
    NOTHING,
    Advice,
)
from rungway.ladder.commands import Commands
from rungway.ledger.money import usd
from rungway.models.curve import WORTH_HAVING
from rungway.models.evidence import AgainstEarlier, Evidence
from rungway.models.outcomes import bounds_in_words, intervals_in_words, on_one_line
from rungway.models.predictions import FEW_ROWS, MANY_UNTESTED, Score
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.model_spec import SHIP
from rungway.wording import METRIC_NAMES, counted, duration, percent, significant, span

OPENINGS = {
    CORRECTED_LABELS: "Check the labels.",
    MORE_LABELS: "Label more rows.",
    NOTHING: "There is nothing more to buy.",
    CANNOT_TELL: "These rows cannot tell what would help most.",
}


@dataclass(frozen=True)
class Headline:
    """A model's score, and what that rests on."""

    metric: str
    score: Score
    rows: int
    is_cross_validated: bool
    has_most_rows: bool
    """A fine-tuned model of every row may be scored by one other fit, on the fifth that this held out."""
    groups: int = 0
    """How many groups the rows are from, if each was scored by a fit that had not seen it."""
    part: str = ""
    """Words for the rows, if they are only those of the first fold."""
    unit: str = "row"
    is_agreement: bool = False

    def __str__(self) -> str:
        name = METRIC_NAMES[self.metric]
        if self.is_agreement:
            name = f"agreement with the teacher: {name}"
        score = f"{name[0].upper()}{name[1:]} {self.score.value:.3f} ({span(self.score.interval, ' to ')})"
        if self.groups:
            return f"{score}, cross-validated on {counted(self.rows, self.unit)} of {self.groups:,} held-out groups."
        if self.is_cross_validated and self.has_most_rows:
            return f"{score}, cross-validated on {counted(self.rows, self.unit)}."
        if self.is_cross_validated:
            return f"{score}, cross-validated on one held-out part of {counted(self.rows, self.unit)}."
        return f"{score} on {counted(self.rows, 'test row')}{self.part}."


def ship_entry(summary: dict[str, Any], evidence: Evidence, headline: Headline, commands: Commands) -> VerdictEntry:
    ship, metric = summary["ship"], headline.metric
    folder = commands.folder_of(SHIP)
    facts = [f"{folder} ({ship['name']})" if folder else ship["name"], f"{significant(ship['size_mb'])} MB"]
    if ship["latency_ms"] is not None:
        facts.append(f"{significant(ship['latency_ms'])} ms a text")

    baseline = summary["baseline"]
    scores = f'{headline} Always answering "{on_one_line(baseline["label"])}" scores {baseline["metrics"][metric]:.3f}.'
    if ship["over_baseline"]["interval"][0] <= 0:
        scores += " The model may be no better than that."
    lines = [", ".join(facts), scores]
    if outcome := ship["score_intervals"]:
        errors = ship["metrics"]["mae"], *ship["intervals"]["mae"], baseline["metrics"]["mae"]
        error, low, high, of_that_answer = (significant(amount, 3) for amount in errors)
        lines.append(f"Its mean error (MAE) is {error} ({low} to {high}), and that answer's is {of_that_answer}.")
        lines.append(intervals_in_words(outcome, "held-out rows" if headline.is_cross_validated else "test rows"))
    if unseen := ship["without_near_copies"]:
        lines.append(_without_near_copies(unseen, headline))
    if caution := _caution(headline):
        lines.append(caution)
    if headline.score.untested_share >= MANY_UNTESTED:
        accuracy = f"{ship['metrics']['accuracy']:.3f} ({span(ship['intervals']['accuracy'], ' to ')})"
        name = "The share of rows that agree" if headline.is_agreement else "Accuracy"
        lines.append(f"{name} needs no row of each label, and is {accuracy}.")
    if evidence["rule"]:
        lines.append(rule_in_words(evidence["rule"], is_cross_validated=headline.is_cross_validated))
    if ship["long_texts"]:
        lines.append(ship["long_texts"])
    if ship["earlier"]:
        lines.append(_against_earlier(ship["earlier"], headline))
    return VerdictEntry(title="Ship", lines=lines)


def rung_entry(rung: str, reason: str, headline: Headline, commands: Commands) -> VerdictEntry:
    """This takes the place of `ship_entry` where no model is shipped."""
    lines = [f"{commands.folder_of(f'{rung}/model')} ({rung}): {reason}", str(headline), _caution(headline)]
    return VerdictEntry(title="Use", lines=list(filter(None, lines)))


def next_entry(advice: Advice, evidence: Evidence, rows: int, unlabelled: int, commands: Commands) -> VerdictEntry:
    """`rows` counts the labelled rows outside the user's own test file."""
    prospects = {
        CORRECTED_LABELS: _on_correcting(advice, evidence),
        MORE_LABELS: _on_more_labels(advice, evidence, rows),
        DEARER_RUNG: _on_the_next_rung(advice),
    }
    opening = OPENINGS.get(advice.next) or f"Try {advice.next_rung}."
    sentences = [opening, prospects.pop(advice.next, None), *prospects.values()]
    lines = [" ".join(filter(None, sentences))]
    command = None
    if advice.next == CORRECTED_LABELS:
        command = commands.list_suspects()
    elif advice.next == MORE_LABELS:
        command = commands.more_labels()
        if command and not unlabelled:
            lines.append("Add unlabelled texts to the data, and pick those that are most worth a label:")
    elif advice.next_rung and advice.next == DEARER_RUNG:
        command = commands.add_rung(advice.next_rung)
    elif advice.next == CANNOT_TELL and unlabelled:
        command = commands.more_labels()
        lines.append("Another batch of labels would help to tell:")
    elif advice.next_rung and advice.from_next_rung is None:
        lines.append("To find that out:")
        command = commands.add_rung(advice.next_rung)
    return VerdictEntry(title="Next", lines=lines, command=command)


def retrain_entry(rungs: list[str], seconds: float, price_usd: float, commands: Commands) -> VerdictEntry:
    needs = "this rung, which" if len(rungs) == 1 else "these rungs, which"
    took = f"The model needs only {needs} took {duration(max(seconds, 1))} and cost {usd(price_usd)}:"
    return VerdictEntry(title="Retrain", lines=[took], command=commands.retrain(rungs))


def rule_in_words(rule: dict[str, Any], *, is_cross_validated: bool) -> str:
    sentences = [f"On the {'held-out' if is_cross_validated else 'test'} rows it {rule['text']}."]
    if rule["shortfall"]:
        sentences.append(rule["shortfall"])
    elif bounds := bounds_in_words(rule):
        sentences.append(f"It promises {bounds} on texts like {_evidence_for(rule)}.")
    elif rule["metrics"].get("unknown_turned_away", 1) < 0.5:
        sentences.append(f"To reject more, raise max_abstain above {rule['max_abstain']:g}.")
    if rule["positive"] is not None and rule.get("cutoff", 0) > 0.5:
        label = on_one_line(rule["positive"])
        sentences.append(
            f'A text under {percent(rule["cutoff"])} for "{label}" gets another answer, of low confidence.'
        )
    return " ".join(sentences)


def _evidence_for(rule: dict[str, Any]) -> str:
    unknown = rule["held_out_unknown"]
    rows = rule["held_out_rows"] + (unknown or 0)
    words = f"its {rows:,} held-out rows"
    if rule["max_fpr"]:
        words += " without that label"
    if unknown is not None:
        words += f", of which {percent(unknown / rows)} have no class"
    return words


def _without_near_copies(unseen: dict[str, Any], headline: Headline) -> str:
    copies = f"Copies and near copies of training rows are {headline.rows - unseen['rows']:,} of them."
    if headline.metric not in unseen["metrics"]:
        return f"{copies} Too few others are left to score."
    score, interval = unseen["metrics"][headline.metric], span(unseen["intervals"][headline.metric], " to ")
    return f"{copies} On the other {unseen['rows']:,} it scores {score:.3f} ({interval})."


def _caution(headline: Headline) -> str | None:
    score, cautions = headline.score, []
    if score.untested_share:
        cautions.append(
            f"The rows lack {percent(score.untested_share)} of the labels, which only the interval allows for."
        )
    if score.clusters < FEW_ROWS:
        unit = "group" if headline.groups else "unrelated text"
        cautions.append(f"The evidence is thin, with only {counted(score.clusters, unit)}.")
    return " ".join(cautions) or None


def _against_earlier(earlier: AgainstEarlier, headline: Headline) -> str:
    run = earlier["run"]
    if earlier["interval"] is None:
        return f"It cannot be compared with the model of run {run}: {earlier['problem']}"
    low, high = earlier["interval"]
    if low > 0:
        outcome = f"It beats the model of run {run}"
    elif high < 0:
        outcome = f"It is worse than the model of run {run}"
    else:
        outcome = f"The rows cannot tell whether it beats the model of run {run}"
    scores = f"{earlier['score']:.3f} against {earlier['earlier_score']:.3f}"
    rows = counted(earlier["rows"], "row")
    unseen = "that were held out of both" if headline.is_cross_validated else "that neither saw"
    return f"{outcome}: {scores} on {rows} {unseen} (a difference of {low:+.3f} to {high:+.3f})."


def _on_correcting(advice: Advice, evidence: Evidence) -> str | None:
    if advice.from_correcting is None:
        return None
    wrong = f"Of the {evidence['checked_rows']:,} that were checked, about {evidence['likely_wrong']:,} are wrong"
    gain = f"{wrong}, and correcting them {_adds(advice.from_correcting)} on new texts."
    if advice.from_correcting < WORTH_HAVING:
        return f"{gain} But they hold down the scores above, and what can be promised."
    return gain


def _on_more_labels(advice: Advice, evidence: Evidence, rows: int) -> str:
    if advice.test_rows_differ:
        return f"Choose texts like the test rows, since on others the model scores {evidence['held_out_score']:.3f}."
    if advice.from_more_labels is None:
        return "What more rows would add is not clear."
    return f"Another {counted(rows, 'row')} {_adds(advice.from_more_labels)}."


def _on_the_next_rung(advice: Advice) -> str | None:
    if advice.next_rung is None:
        return None
    what = "fine-tuning" if RUNGS[advice.next_rung].passes else "a pretrained encoder"
    if advice.from_next_rung is None:
        return f"What {what} ({advice.next_rung}) would add is not known."
    return f"{what.capitalize()} ({advice.next_rung}) {_adds(advice.from_next_rung)}."


def _adds(gain: float) -> str:
    return f"should add about {gain:.3f}" if gain >= WORTH_HAVING else f"would probably add under {WORTH_HAVING}"
