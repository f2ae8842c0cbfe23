"""A loaded model: texts in, and features, probabilities and answers out."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .decider import DECIMALS, Answer, Decider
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
        self.matrix = np.ascontiguousarray(weight.T, dtype=np.float32)  # or SciPy would copy it for each product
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
        features = {name: part.features(texts) for name, part in self.parts.items()}
        probabilities = self._blended({name: part.probabilities(features[name]) for name, part in self.parts.items()})
        if not np.isfinite(probabilities).all():
            raise DamagedWeightsError("The model gives probabilities that are not numbers, so its weights are damaged.")
        abstention = self.spec.abstention
        if abstention is None or self.neighbours is None:
            return Reading(probabilities, None)
        neighbourhoods = self.decider.neighbourhoods(probabilities)
        return Reading(probabilities, self.neighbours.similarity(features[abstention.part], neighbourhoods))

    def answers(self, rows: Iterable[object], probabilities: bool = False) -> list[Answer]:
        """Takes rows as `Inputs.text_of` does. For a row without text, every value of the answer is None."""
        texts = [self.spec.inputs.text_of(row) for row in rows]
        found = iter(self._answers([text for text in texts if text is not None], probabilities))
        return [self._no_answer(probabilities) if text is None else next(found) for text in texts]

    def answer(self, row: object, probabilities: bool = False) -> Answer:
        return self.answers([row], probabilities)[0]

    def _blended(self, probabilities: dict[str, Matrix]) -> Matrix:
        if self.spec.bias is None:
            [only] = probabilities.values()
            return only
        parts = self.spec.parts
        weights = [part.weight for part in parts]
        return self.decider.output.blend([probabilities[part.folder] for part in parts], weights, self.spec.bias)

    def _answers(self, texts: list[Text], with_probabilities: bool) -> list[Answer]:
        if not texts:
            return []
        reading = self.read(texts)
        answers = self.decider.answers(reading.probabilities, reading.similarity)
        if with_probabilities:
            rounded = reading.probabilities.astype(float).round(DECIMALS).tolist()
            for answer, row in zip(answers, rounded, strict=True):
                answer["probabilities"] = dict(zip(self.spec.labels, row, strict=True))
        return answers

    def _no_answer(self, with_probabilities: bool) -> Answer:
        answer = self.decider.no_answer()
        if with_probabilities:
            answer["probabilities"] = dict.fromkeys(self.spec.labels)
        return answer
