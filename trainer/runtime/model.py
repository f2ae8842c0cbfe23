"""A loaded model: texts in, and features, probabilities and answers out."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from .batches import batches_of
from .decider import Answer, Decider
from .explaining import Explainer
from .inputs import Text
from .model_spec import FIRST, MAX, ModelSpec
from .neighbours import Neighbours, unit_rows
from .outputs import Matrix, output_of, rounded
from .pairs import apart, compared
from .windows import MOST_WINDOWS, Bags, Cutter, bags_of, has_too_many_passages, passages_of, starts_of

GROWN = f"Its passages had to grow to stay within {MOST_WINDOWS}, so one sentence may be lost in them."

Vectorise = Callable[[Sequence[Text]], Any]
"""Gives a vector for each text. Whoever loads a model brings this, be it TF-IDF, torch or ONNX Runtime."""


class Encoding(Protocol):
    """The `Vectorise` of a part with an encoder cuts a text at the encoder's length, and has this too."""

    def count_tokens(self, texts: Sequence[Text]) -> list[int]: ...


class DamagedWeightsError(ValueError):
    pass


class Part:
    """One rung's model: a way to turn texts into vectors, and a linear layer on those."""

    def __init__(self, spec: ModelSpec, vectorise: Vectorise, weight: Matrix, bias: Matrix, *, compares: bool) -> None:
        """`weight` has a row for each label. A part that `compares` makes a vector of each half of a pair."""
        self.spec = spec
        self.vectorise = vectorise
        self.compares = compares
        self.matrix = np.ascontiguousarray(weight.T, dtype=np.float32)  # each feature's weights lie together
        self.bias = bias
        self.output = output_of(spec)

    @property
    def cutter(self) -> Cutter | None:
        """A part without an encoder takes a text of any length."""
        encoder = self.spec.encoder
        if encoder is None:
            return None
        return Cutter(cast(Encoding, self.vectorise).count_tokens, encoder.max_length, encoder.pooling.prompt)

    def features(self, texts: Sequence[Text]) -> Any:
        """A long text gets the mean of its windows' vectors."""
        vectors = self._bags(texts).means() if self.spec.encoder else self.vectorise(self._as_encoded(texts))
        if not self.compares:
            return vectors
        return compared(unit_rows(vectors) if self.spec.encoder else vectors)

    def read(self, texts: Sequence[Text]) -> tuple[Any, Matrix]:
        """Gives the texts' `features` and their probabilities."""
        encoder = self.spec.encoder
        if encoder is None or encoder.windowing.combine != MAX:
            features = self.features(texts)
            return features, self.output.activation(features @ self.matrix + self.bias)

        bags = self._bags(texts)
        watched = encoder.windowing.place_among(self.spec.labels)
        logits = self.output.strongest(bags.vectors @ self.matrix + self.bias, bags.starts, watched)
        return bags.means(), self.output.activation(logits)

    def unread(self, texts: Sequence[Text]) -> dict[int, str]:
        """Gives the places of the texts that it does not read whole, each with a note that says so."""
        encoder, cutter = self.spec.encoder, self.cutter
        if encoder is None or cutter is None:
            return {}
        notes = {}
        encoded = self._as_encoded(texts)
        for place, tokens in cutter.too_long(encoded).items():
            if encoder.windowing.combine == FIRST:
                notes[place % len(texts)] = f"Only the first {encoder.max_length:,} tokens were read."
            elif tokens > MOST_WINDOWS and cutter.windows_of(encoded[place], tokens, encoder.windowing).has_gaps:
                notes[place % len(texts)] = f"It was read in {MOST_WINDOWS} windows, which leave gaps between them."
            elif encoder.windowing.combine == MAX and has_too_many_passages(encoded[place], encoder.windowing.words):
                notes[place % len(texts)] = GROWN
        return notes

    def _as_encoded(self, texts: Sequence[Text]) -> list[Text]:
        normalised = [self.spec.inputs.normalised(text) for text in texts]
        return apart(normalised) if self.compares else normalised

    def _bags(self, texts: Sequence[Text]) -> Bags:
        assert self.spec.encoder is not None
        assert self.cutter is not None
        return bags_of(self.vectorise, self.cutter.cut(self._as_encoded(texts), self.spec.encoder.windowing))


class Reading(NamedTuple):
    probabilities: Matrix
    similarity: Any
    """How like the training rows each text is. It is None unless the model can abstain."""


class Model:
    """Threads may share it."""

    def __init__(self, spec: ModelSpec, parts: dict[str, Part], neighbours: Neighbours | None = None) -> None:
        """The `parts` go by their folders' names. A rung's model is its own one part."""
        self.spec = spec
        self.parts = parts
        self.neighbours = neighbours
        self.decider = Decider(spec)

    def read(self, texts: Sequence[Text]) -> Reading:
        """Takes at least one text, and none that is empty."""
        readings = [self._read_batch(batch) for batch in batches_of(texts)]
        probabilities = np.concatenate([reading.probabilities for reading in readings])
        if readings[0].similarity is None:
            return Reading(probabilities, None)
        return Reading(probabilities, np.concatenate([reading.similarity for reading in readings]))

    def notes(self, texts: Sequence[Text]) -> dict[int, str]:
        """Gives the places of the texts whose length the reader of their answers should know of, each with a note."""
        spec = self.spec
        notes: dict[int, str] = {}
        overlong = [place for place, text in enumerate(texts) if self.spec.is_overlong(text)]
        for part in self.parts.values():
            notes |= part.unread(texts)
        over_the_known = spec.not_covering(f"over {spec.known_words} words") + "."
        for place in overlong:
            if spec.longer_texts:
                notes[place] = f"The strongest window decided. {over_the_known}"
                if self._has_an_encoder and has_too_many_passages(texts[place], spec.longer_texts.words):
                    notes[place] += f" {GROWN}"
            elif spec.asks_a_promise:
                notes[place] = f"{notes.get(place, '')} {over_the_known}".strip()
        return notes

    @property
    def _has_an_encoder(self) -> bool:
        return any(part.spec.encoder for part in self.parts.values())

    @property
    def explainer(self) -> Explainer:
        return Explainer(lambda texts: self.read(texts).probabilities, self.decider.output)

    def _read_batch(self, texts: Sequence[Text]) -> Reading:
        windowing, output = self.spec.longer_texts, self.decider.output
        if windowing is None:
            return self._read_whole(texts)

        most = MOST_WINDOWS if self._has_an_encoder else math.inf  # TF-IDF takes no longer for them than for the whole
        windows = [
            passages_of(text, windowing.words, most) if self.spec.is_overlong(text) else [text] for text in texts
        ]
        starts = starts_of(list(map(len, windows)))
        probabilities, similarity = self._read_whole([window for own in windows for window in own])
        logits = output.strongest(output.logits(probabilities), starts, windowing.place_among(self.spec.labels))
        is_whole = np.diff(starts) == 1
        return Reading(
            np.where(is_whole[:, None], probabilities[starts[:-1]], output.activation(logits)),
            None if similarity is None else np.maximum.reduceat(similarity, starts[:-1]),
        )

    def _read_whole(self, texts: Sequence[Text]) -> Reading:
        features, of_the_parts = {}, {}
        for name, part in self.parts.items():
            features[name], of_the_parts[name] = part.read(texts)
        probabilities = self._blended(of_the_parts)
        if not np.isfinite(probabilities).all():
            raise DamagedWeightsError("The model gives probabilities that are not numbers, so its weights are damaged.")
        abstention = self.spec.abstention
        if abstention is None or self.neighbours is None:
            return Reading(probabilities, None)
        neighbourhoods = self.decider.neighbourhoods(probabilities)
        return Reading(probabilities, self.neighbours.similarity(features[abstention.part], neighbourhoods))

    def answers(
        self, rows: Iterable[object], probabilities: bool = False, top: int | None = None, explain: bool = False
    ) -> list[Answer]:
        """Takes rows as `Inputs.text_of` does. For a row without text, every value of the answer is None.

        With `top`, the probabilities are those of only so many labels, the likeliest first. `explain` adds the
        `words` that moved the answer most. The answer to a text that is too long for the model has a `note`.
        """
        return self.answers_to([self.spec.inputs.text_of(row) for row in rows], probabilities, top, explain)

    def answer(self, row: object, probabilities: bool = False, top: int | None = None, explain: bool = False) -> Answer:
        return self.answers([row], probabilities, top, explain)[0]

    def answers_to(
        self, texts: Sequence[Text | None], probabilities: bool, top: int | None, explain: bool = False
    ) -> list[Answer]:
        """Takes what `Inputs.text_of` has given."""
        if top is not None and top < 1:
            raise ValueError(f"top must be 1 or more, not {top}")
        if not self.decider.output.has_classes:  # a score has its interval, and no probabilities
            probabilities, top = False, None

        found: list[Answer] = []
        for batch in batches_of([text for text in texts if text is not None]):
            reading = self.read(batch)
            answers = self.decider.answers(*reading)
            if probabilities or top:
                for answer, by_label in zip(answers, self._by_label(reading.probabilities, top), strict=True):
                    answer["probabilities"] = by_label
            if explain:
                for answer, words in zip(answers, self.moving_words(batch, reading), strict=True):
                    answer["words"] = words
            for place, note in self.notes(batch).items():
                answers[place]["note"] = note
            found += answers
        in_turn = iter(found)
        return [self._no_answer(probabilities, top, explain) if text is None else next(in_turn) for text in texts]

    def moving_words(self, texts: Sequence[Text], reading: Reading) -> list[list[str]]:
        return self.explainer.words(texts, self.decider.decide(reading.probabilities))

    def _blended(self, probabilities: dict[str, Matrix]) -> Matrix:
        if self.spec.bias is None:
            [only] = probabilities.values()
            return only
        parts = self.spec.parts
        weights = [part.weight for part in parts]
        return self.decider.output.blend([probabilities[part.folder] for part in parts], weights, self.spec.bias)

    def _by_label(self, probabilities: Matrix, top: int | None) -> list[dict[str, float]]:
        if not top:
            return [dict(zip(self.spec.labels, row, strict=True)) for row in rounded(probabilities)]
        labels, of_those = self.decider.likeliest(probabilities, top)
        return [dict(zip(*row, strict=True)) for row in zip(labels, of_those, strict=True)]

    def _no_answer(self, with_probabilities: bool, top: int | None, explain: bool) -> Answer:
        answer = self.decider.no_answer()
        if explain:
            answer["words"] = None
        if top:
            answer["probabilities"] = {}
        elif with_probabilities:
            answer["probabilities"] = dict.fromkeys(self.spec.labels)
        return answer
