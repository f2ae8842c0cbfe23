"""Sums up how the chosen model meets texts like its training rows. Rows that it held out stand for those."""

from collections import Counter
from dataclasses import replace

import numpy as np

from rungway.models.distances import Distances
from rungway.models.drift.measures import BREVITY, DOUBT, LENGTH, answers_given, doubts_of, measures_of, words_in
from rungway.models.drift.profile import Profile, Summary, Tail, commonest_share, leverage_of
from rungway.models.prototypes import GROUP
from rungway.models.rows import SplitRows
from rungway.models.selection import Chosen
from rungway.trainer.data import Indices
from rungway.trainer.privacy import wordings_of
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.words import halves_of

MOST_HELD_OUT = 5000
ENOUGH_TEST_ROWS = 500
MOST_TEXTS = 20_000
"""The words of so many texts are counted."""
MOST_WORDS = 20_000
TAIL_SHARES = (0.05, 0.15)
"""Texts of another kind crowd into the narrow tail, and those of a neighbouring class spread over the wide one."""
LENGTH_SHARES = (0.15,)
BANDS = 5
MOST_A_CLASS = 200
MINUTES_TO_READ = 0.5
"""An encoder whose vectors are not at hand reads training rows for this long."""


def profile_of(chosen: Chosen, rows: SplitRows, distances: Distances) -> Profile:
    stored, decider = chosen.probabilities, Decider(replace(chosen.spec, rule=None))
    distances = replace(distances, minutes=MINUTES_TO_READ, most_a_class=MOST_A_CLASS)
    # A vocabulary's own vectors say nothing of the words that it lacks, so with TF-IDF the rarity has to do.
    has_distances = not distances.by_terms and distances.latency_ms is not None
    most = min(MOST_HELD_OUT, distances.rows_in_time) if has_distances else MOST_HELD_OUT
    places = np.random.default_rng(0).permutation(len(stored.held_out_rows))[: max(int(most), 500)]
    held_out, probabilities = stored.held_out_rows[places], stored.held_out[places]

    similarity = None
    if has_distances:
        similarity = distances.of_held_out_rows(held_out, decider.neighbourhoods(probabilities))
    shared, texts = _word_counts(rows, held_out)
    rarest_share = 1 / max(texts, 2)

    def share_without_its_own_text(word: str) -> float:
        """A new text has not added to the counts, as a held-out one has."""
        others = shared.get(word, 0) - 1
        return others / texts if others >= GROUP else rarest_share

    measures = measures_of(
        rows.corpus.texts_of(held_out), probabilities, similarity, decider, share_without_its_own_text
    )
    edges = []
    if not decider.output.has_classes:
        edges = np.unique(np.quantile(decider.decide(probabilities), np.arange(1, BANDS) / BANDS)).tolist()
    families = rows.dataset.families
    tails = {name: _tails(name, values, families[held_out]) for name, values in measures.items()}
    if DOUBT in tails and not rows.own_test and len(rows.cell.test) >= ENOUGH_TEST_ROWS:
        # The folds' models learned from fewer rows. Their greater doubt would hide a rise in that of the shipped one.
        tails[DOUBT] = _tails(DOUBT, doubts_of(stored.test, decider), families[rows.cell.test])
    summary = Summary(
        rows=len(held_out),
        leverage=leverage_of(families[held_out]),
        answers=answers_given(probabilities, decider, edges).mean(axis=0).tolist(),
        band_edges=edges,
        commonest_text=commonest_share(families[rows.learned]),
        tails=tails,
        word_shares={word: round(shared[word] / texts, 6) for word in sorted(shared)},
        rarest_share=rarest_share,
        part=distances.part if has_distances else None,
    )
    return Profile(summary, distances.neighbours if has_distances else None)


def _word_counts(rows: SplitRows, held_out: Indices) -> tuple[dict[str, int], int]:
    """Counts the families that have each word, among the `held_out` rows and a sample of the others.

    It keeps the words that GROUP families have, in as many different texts, since one text may be in many pairs.
    """
    sample = np.unique(np.r_[held_out, np.random.default_rng(0).permutation(rows.learned)[:MOST_TEXTS]])
    of_family: dict[int, set[str]] = {}
    of_wording: dict[str, set[str]] = {}
    for row, wordings in zip(sample.tolist(), wordings_of(rows.corpus, sample), strict=True):
        for half, wording in zip(halves_of(rows.corpus.texts[row]), wordings, strict=True):
            words = of_wording.setdefault(wording, words_in(half))
            of_family.setdefault(int(rows.dataset.families[row]), set()).update(words)
    families = Counter(word for words in of_family.values() for word in sorted(words))
    texts = Counter(word for words in of_wording.values() for word in words)
    shared = {word: count for word, count in families.most_common(MOST_WORDS) if min(count, texts[word]) >= GROUP}
    return shared, len(of_family)


def _tails(measure: str, values: np.ndarray, families: Indices) -> list[Tail]:
    shares = LENGTH_SHARES if measure in (LENGTH, BREVITY) else TAIL_SHARES
    cutoffs = np.quantile(values, 1 - np.array(shares), method="higher") + 1e-9
    leverage = leverage_of(families)
    return [Tail(cutoff=cutoff, share=(values > cutoff).mean(), leverage=leverage) for cutoff in cutoffs]
