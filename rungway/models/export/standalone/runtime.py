"""An exported model, apart from the running of its encoders."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rungway.trainer.decision import NEIGHBOURS_FILE, Decider, Neighbours

EXPORT_FILE, WEIGHTS_FILE = "export.json", "model.safetensors"
Encode = Callable[[dict[str, Any]], Any]
"""From the tokens of one text, as a batch of one, to a batch of one vector."""


class Tfidf:
    """Gives the numbers of scikit-learn's TfidfVectorizer with `sublinear_tf`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.places = {term: place for place, term in enumerate(settings["vocabulary"])}
        self.idf = np.array(settings["idf"], dtype=np.float32)
        self.sizes = range(settings["ngram_range"][0], settings["ngram_range"][1] + 1)
        self.in_words = settings["analyzer"] == "word"
        self.word = re.compile(settings.get("token_pattern") or r"\b\w\w+\b")

    def terms(self, text: str) -> Iterator[str]:
        if self.in_words:
            words = self.word.findall(text)
            return (" ".join(words[at : at + n]) for n in self.sizes for at in range(len(words) - n + 1))
        padded = [f" {word} " for word in text.split()]
        return (word[at : at + n] for word in padded for n in self.sizes for at in range(len(word) - n + 1))

    def __call__(self, text: str) -> Any:
        counts = Counter(self.places[term] for term in self.terms(text.lower()) if term in self.places)
        places, vector = list(counts), np.zeros(len(self.idf), dtype=np.float32)
        vector[places] = unit((1 + np.log(list(counts.values()))) * self.idf[places])
        return vector


class Embedding:
    def __init__(self, folder: Path, about: dict[str, Any], encode: Encode) -> None:
        from tokenizers import Tokenizer

        self.tokenizer, self.about, self.encode = Tokenizer.from_file(str(folder / "tokenizer.json")), about, encode

    def __call__(self, *texts: str) -> Any:
        """Takes one text, or a pair that is read as one sequence."""
        case = str.lower if self.about["lower_case"] else str
        tokens = self.tokenizer.encode(case(self.about["prompt"] + texts[0]), case(texts[1]) if texts[1:] else None)
        ids = tokens.ids or [self.about["pad"]]
        inputs = {"input_ids": ids, "attention_mask": [1] * len(ids), "token_type_ids": tokens.type_ids or [0]}
        return self.encode({name: np.array([inputs[name]], dtype=np.int64) for name in self.about["inputs"]})[0]


class Part:
    def __init__(self, folder: Path, about: dict[str, Any], encoder: Callable[[Path], Encode]) -> None:
        self.compares, self.weight = about["compares"], about["weight"]
        self.embedding = Embedding(folder, about["encoder"], encoder(folder)) if about["encoder"] else None
        settings = [] if self.embedding else json.loads((folder / "tfidf.json").read_bytes())["vectorizers"]
        self.vectorizers = list(map(Tfidf, settings))
        with np.load(folder / "head.npz") as head:
            self.matrix, self.bias = head["weight"].astype(np.float32), head["bias"]

    def features(self, texts: list[str]) -> Any:
        if not self.compares:
            return self.vector(*texts)
        u, v = (unit(self.vector(text)) if self.embedding else self.vector(text) for text in texts)
        return np.concatenate([u, v, abs(u - v), u * v, [(u * v).sum()]])

    def vector(self, *texts: str) -> Any:
        return self.embedding(*texts) if self.embedding else np.concatenate([each(*texts) for each in self.vectorizers])

    def logits(self, features: Any) -> Any:
        used = np.flatnonzero(features != 0)
        return features[used] @ self.matrix[used] + self.bias


class Runtime:
    """Texts are read one at a time, so that no answer depends on the texts beside it. Threads may share it."""

    def __init__(self, folder: Path, encoder: Callable[[Path], Encode]) -> None:
        """`encoder` loads the one in a part's folder."""
        while True:  # it begins again if the export is replaced meanwhile
            described = (folder / EXPORT_FILE).read_bytes()
            try:
                self.load(folder, json.loads(described), encoder)
            except Exception:
                if described == (folder / EXPORT_FILE).read_bytes():
                    raise
            else:
                if described == (folder / EXPORT_FILE).read_bytes():
                    return

    def load(self, folder: Path, about: dict[str, Any], encoder: Callable[[Path], Encode]) -> None:
        for name, checksum in about["checksums"].items():
            if name.partition("/")[0] in (*about["parts"], NEIGHBOURS_FILE, WEIGHTS_FILE):
                with (folder / name).open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                        raise ValueError(f"{folder / name} does not match its checksum in {EXPORT_FILE}.")
        self.about, self.labels, self.decider = about, about["labels"], Decider(about)
        self.parts = {name: Part(folder / name, own, encoder) for name, own in about["parts"].items()}
        self.neighbours = Neighbours.load(folder / NEIGHBOURS_FILE) if self.decider.abstention else None

    def answer(self, row: Any, probabilities: bool = False) -> dict[str, Any]:
        """Takes a text, a list with one for each of the model's columns, or a mapping that has those columns."""
        texts, similarity = self.texts(row), None
        features = {name: part.features(texts) for name, part in self.parts.items()}
        shares = self.blended([part.logits(features[name]) for name, part in self.parts.items()])[None]
        if self.neighbours and (abstention := self.decider.abstention):
            similarity = self.neighbours.similarity(features[abstention.part][None], self.decider.classes(shares))
        [answer] = self.decider.answers(shares, similarity)
        each = {"probabilities": dict(zip(self.labels, shares[0].astype(float).round(8).tolist(), strict=True))}
        return answer | each if probabilities else answer

    def blended(self, logits: list[Any]) -> Any:
        """Calibrates them too. A rung's own model has no `bias`, and is left as it is."""
        if self.about["bias"] is None:
            return self.activation(logits[0])
        total, floor = np.array(self.about["bias"]), self.about["floor"]
        for part, own in zip(self.parts.values(), logits, strict=True):
            shares = self.activation(own).clip(floor, 1 - floor)
            total = total + part.weight * np.log(shares / (1 - shares) if self.decider.multi_label else shares)
        return self.activation(total)

    def activation(self, logits: Any) -> Any:
        total = np.logaddexp(0, logits) if self.decider.multi_label else np.logaddexp.reduce(logits)
        return np.exp(logits - total).astype(np.float32)

    def texts(self, row: Any) -> list[str]:
        """Gives the one text, or the two of a pair. Its text columns may come joined already."""
        inputs = self.about["inputs"]
        paired = [] if inputs["pair_column"] is None else [inputs["pair_column"]]
        columns = [*inputs["text_columns"], *paired]
        if isinstance(row, Mapping):
            row = [row[name] for name in columns] if all(name in row for name in columns) else []
        cells = ["" if cell is None else cell for cell in (row if isinstance(row, list | tuple) else [row])]
        if len(cells) not in (len(columns), 1 + len(paired)) or not all(isinstance(cell, str) for cell in cells):
            raise ValueError(f"The model takes a text for each of its columns, which are {columns}.")
        own = inputs["separator"].join(filter(str.strip, cells[: len(cells) - len(paired)]))
        texts = [own, cells[-1]] if paired else [own]
        if not all(map(str.strip, texts)):
            raise ValueError("There is no text.")
        return [text.encode(errors="replace").decode() for text in texts]  # JSON can hold half of a surrogate pair


def unit(vector: Any) -> Any:
    return vector / max(np.linalg.norm(vector), 1e-12)
