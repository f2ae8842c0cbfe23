"""A loaded model: texts in, and features, probabilities and answers out."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .batches import batches_of
from .decider import Answer, Decider, rounded
from .inputs import Text
from .model_spec import ModelSpec
from .neighbours import Neighbours, unit_rows
from .outputs import OUTPUTS, Matrix
from .pairs import apart, compared

Vectorise = Callable[[Sequence[Text]], Any]
"""Gives a vector for each text. Whoever loads a model brings this, be it TF-IDF, torch or ONNX Runtime."""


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
        self.output = OUTPUTS[spec.task](spec.labels)

    def features(self, texts: Sequence[Text]) -> Any:
        texts = [self.spec.inputs.normalised(text) for text in texts]
        if not self.compares:
            return self.vectorise(texts)
        vectors = self.vectorise(apart(texts))
        return compared(unit_rows(vectors) if self.spec.encoder else vectors)

    def probabilities(self, features: Any) -> Matrix:
        return self.output.activation(features @ self.matrix + self.bias)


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

    def _read_batch(self, texts: Sequence[Text]) -> Reading:
        features = {name: part.features(texts) for name, part in self.parts.items()}
        probabilities = self._blended({name: part.probabilities(features[name]) for name, part in self.parts.items()})
        if not np.isfinite(probabilities).all():
            raise DamagedWeightsError("The model gives probabilities that are not numbers, so its weights are damaged.")
        abstention = self.spec.abstention
        if abstention is None or self.neighbours is None:
            return Reading(probabilities, None)
        neighbourhoods = self.decider.neighbourhoods(probabilities)
        return Reading(probabilities, self.neighbours.similarity(features[abstention.part], neighbourhoods))

    def answers(self, rows: Iterable[object], probabilities: bool = False, top: int | None = None) -> list[Answer]:
        """Takes rows as `Inputs.text_of` does. For a row without text, every value of the answer is None.

        With `top`, the probabilities are those of only so many labels, the likeliest first.
        """
        return self.answers_to([self.spec.inputs.text_of(row) for row in rows], probabilities, top)

    def answer(self, row: object, probabilities: bool = False, top: int | None = None) -> Answer:
        return self.answers([row], probabilities, top)[0]

    def answers_to(self, texts: Sequence[Text | None], probabilities: bool, top: int | None) -> list[Answer]:
        """Takes what `Inputs.text_of` has given."""
        if top is not None and top < 1:
            raise ValueError(f"top must be 1 or more, not {top}")
        found: list[Answer] = []
        for batch in batches_of([text for text in texts if text is not None]):
            reading = self.read(batch)
            answers = self.decider.answers(*reading)
            if probabilities or top:
                for answer, by_label in zip(answers, self._by_label(reading.probabilities, top), strict=True):
                    answer["probabilities"] = by_label
            found += answers
        in_turn = iter(found)
        return [self._no_answer(probabilities, top) if text is None else next(in_turn) for text in texts]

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

    def _no_answer(self, with_probabilities: bool, top: int | None) -> Answer:
        answer = self.decider.no_answer()
        if top:
            answer["probabilities"] = {}
        elif with_probabilities:
            answer["probabilities"] = dict.fromkeys(self.spec.labels)
        return answer
