"""All that a model's classifier.json says. It needs only the standard library, so any command can import it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from .inputs import Inputs, Text, characters_in
from .words import word_count

SHIP = "ship"
"""The shipped model's folder in a run, and what its classifier.json has in place of a rung."""
SINGLE_LABEL, MULTI_LABEL, SCORES = "single-label", "multi-label", "scores"
THRESHOLD_KEYS = {SINGLE_LABEL: "divisors", MULTI_LABEL: "thresholds", SCORES: "margins"}
"""What classifier.json calls the thresholds of each task."""
AUTO, FIRST, MEAN, MAX = "auto", "first", "mean", "max"
PASSAGE_WORDS = 16
SCORE = "score"
"""A model of scores has this one label, which names its one output."""


@dataclass(frozen=True)
class Scale:
    """The scores that a model was trained on. Its linear layer works in units of `spread`, from the `centre`."""

    lowest: float
    highest: float
    centre: float
    spread: float
    is_whole: bool
    """Whether they are whole grades."""


@dataclass(frozen=True)
class ModelRef:
    name: str
    """A Hub repository, or the absolute path of a folder."""
    revision: str
    """The Hub's commit, or `sha256:...` of the folder's files."""

    @property
    def is_folder(self) -> bool:
        return self.revision.startswith("sha256:")

    @property
    def address(self) -> str:
        """Writes it as the setting `model` takes it."""
        return self.name if self.is_folder else f"{self.name}@{self.revision}"

    @property
    def hub_revision(self) -> str | None:
        return None if self.is_folder else self.revision


@dataclass(frozen=True)
class Pooling:
    """How a text becomes one vector. The defaults are those of a model that names none of this."""

    modes: list[str] = field(default_factory=lambda: ["mean"])
    """As sentence-transformers names them. Their results are put side by side."""
    prompt: str = ""
    prompt_tokens: int = 0
    """How many tokens at the start of a row are left out of the pooling."""
    lower_case: bool = False
    layers: list[str] = field(default_factory=list)
    """What follows the pooling: `Normalize`, or the activation of a linear layer, by its name in torch.nn."""

    @property
    def dense_layers(self) -> int:
        """Counts the `layers` that have weights."""
        return sum(layer != "Normalize" for layer in self.layers)

    def prepared(self, texts: Iterable[Text]) -> list[Text]:
        """A pair that is read as one sequence has the prompt once."""
        case = str.lower if self.lower_case else str
        return [
            case(self.prompt + text) if isinstance(text, str) else (case(self.prompt + text[0]), case(text[1]))
            for text in texts
        ]


@dataclass(frozen=True)
class Windowing:
    """How a text that is too long is read. The default is the way of the models that state none."""

    combine: str = FIRST
    """It is FIRST, MEAN or MAX. Until rows have chosen, it may be AUTO."""
    watched: str | None = None
    """With MAX, this label's strongest window decides. Without one, each label has its own strongest."""
    words: int = PASSAGE_WORDS
    """With MAX, a window has about so many."""
    is_learnt: bool = False
    """Whether the model was trained on long texts that were read this way."""

    def place_among(self, labels: list[str]) -> int | None:
        return None if self.watched is None else labels.index(self.watched)


@dataclass(frozen=True)
class EncoderSpec:
    model: ModelRef
    max_length: int
    pooling: Pooling = field(default_factory=Pooling)
    windowing: Windowing = field(default_factory=Windowing)

    def in_words(self) -> str:
        ways = {FIRST: "its first window alone", MEAN: "the mean of its windows", MAX: "its strongest window"}
        return f"A text of over {self.max_length:,} tokens is judged by {ways[self.windowing.combine]}."


@dataclass(frozen=True)
class PartSpec:
    """One part of a shipped model. Its folder holds a model of its own."""

    name: str
    folder: str
    weight: float
    """The weights' sum is the inverse of the temperature, so a blend of one part is that part calibrated."""


@dataclass(frozen=True)
class Abstention:
    """The model abstains if `confidence * min(similarity / near, 1) ** power` is under `least`."""

    part: str
    """The folder of the part whose features the distances are measured in."""
    near: float
    """From this similarity on, a text counts as like the training rows."""
    power: float
    least: float = 0
    """The model abstains when it is less sure than this."""


@dataclass(frozen=True)
class DecisionRule:
    """A rule has either cutoffs or an abstention."""

    cutoffs: dict[str, float] = field(default_factory=dict)
    """The least probability for each label that the rule is about."""
    abstention: Abstention | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        if "abstention" in stored:
            return cls(abstention=Abstention(**stored["abstention"]))
        return cls(cutoffs=stored["cutoffs"])

    def to_json(self) -> dict[str, Any]:
        if self.abstention:
            return {"abstention": asdict(self.abstention)}
        return {"cutoffs": self.cutoffs}


@dataclass(frozen=True)
class ModelSpec:
    """The fields are the keys of classifier.json, with a few exceptions.

    The file has `thresholds` under its task's name in THRESHOLD_KEYS, and the fields of `encoder` at its top level. It
    also has `format_version`, and `checksums` with the SHA-256 of each file that the answers depend on.
    """

    rung: str
    """The rung that trained it, or SHIP."""
    task: str
    labels: list[str]
    inputs: Inputs
    thresholds: list[Any] | None = None
    """They were chosen on held-out rows. Each task says how it answers by them. Divisors and thresholds are in the
    order of `labels`. Each margin is a prediction and the interval's reach on either side of it."""
    encoder: EncoderSpec | None = None
    """A shipped model leaves this to its parts."""
    holds_single_rows: bool = False
    """Whether it has terms or vectors of single training rows, as models of version 1 do."""
    scale: Scale | None = None
    """Only a model of scores has one."""

    # Only a shipped model has the rest.
    parts: list[PartSpec] = field(default_factory=list)
    bias: list[float] | None = None
    """It has a value for each label, which is added to the weighted sum of the parts' logits."""
    rule: DecisionRule | None = None
    asked: dict[str, Any] = field(default_factory=dict)
    """The bounds that the user set, which `rule` is to keep."""
    unknown_label: str | None = None
    positive_label: str | None = None
    """The label that AUROC and AUPRC are about, if there are two classes."""
    known_words: int | None = None
    """Its scores and its promise are for texts of up to so many words."""
    longer_texts: Windowing | None = None
    """A filter judges any longer text by its strongest window. Without this, each part reads it in its own way."""

    @property
    def is_shipped(self) -> bool:
        return self.rung == SHIP

    @property
    def abstention(self) -> Abstention | None:
        return self.rule.abstention if self.rule else None

    @property
    def asks_a_promise(self) -> bool:
        return bool(self.asked.keys() & {"min_precision", "max_fpr"})

    def is_overlong(self, text: Text) -> bool:
        """Says whether the text is longer than those that the model's scores and its promise are for."""
        known = self.known_words
        return known is not None and characters_in(text) > known and word_count(text) > known

    def not_covering(self, lengths: str) -> str:
        return f"The model's {'promise does' if self.asks_a_promise else 'scores do'} not cover {lengths}"

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Takes what `to_json` gives. It checks nothing."""
        inputs = stored["inputs"]
        encoder = None
        if stored.get("model"):
            pooling = Pooling(**stored.get("pooling") or {})
            windowing = Windowing(**stored.get("windowing") or {})
            encoder = EncoderSpec(ModelRef(**stored["model"]), stored["max_length"], pooling, windowing)
        return cls(
            rung=stored["rung"],
            task=stored["task"],
            labels=stored["labels"],
            inputs=Inputs(
                tuple(inputs["text_columns"]), inputs["pair_column"], inputs["separator"], inputs.get("normal_form")
            ),
            thresholds=stored.get(THRESHOLD_KEYS[stored["task"]]),
            encoder=encoder,
            holds_single_rows=bool(stored.get("holds_single_rows")),
            scale=Scale(**stored["scale"]) if stored.get("scale") else None,
            parts=[
                PartSpec(part.get("name", part["folder"]), part["folder"], part["weight"])
                for part in stored.get("parts") or []
            ],
            bias=stored.get("bias"),
            rule=DecisionRule.from_json(stored["rule"]) if stored.get("rule") else None,
            asked=stored.get("asked") or {},
            unknown_label=stored.get("unknown_label"),
            positive_label=stored.get("positive_label"),
            known_words=stored.get("known_words"),
            longer_texts=Windowing(**stored["longer_texts"]) if stored.get("longer_texts") else None,
        )

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            "rung": self.rung,
            "task": self.task,
            "labels": self.labels,
            "inputs": asdict(self.inputs) | {"text_columns": list(self.inputs.text_columns)},
            **dict.fromkeys(THRESHOLD_KEYS.values()),
            THRESHOLD_KEYS[self.task]: self.thresholds,
            "holds_single_rows": self.holds_single_rows,
            "scale": asdict(self.scale) if self.scale else None,
        }
        if self.encoder:
            return stored | asdict(self.encoder)
        if not self.is_shipped:
            return stored | {"model": None, "max_length": None, "pooling": None}
        return stored | {
            "parts": [asdict(part) for part in self.parts],
            "bias": self.bias,
            "rule": self.rule.to_json() if self.rule else None,
            "asked": self.asked,
            "unknown_label": self.unknown_label,
            "positive_label": self.positive_label,
            "known_words": self.known_words,
            "longer_texts": asdict(self.longer_texts) if self.longer_texts else None,
        }


def with_task_and_inputs(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A classifier.json of version 1 names no task, and may name only a `text_column`."""
    task = MULTI_LABEL if stored.get("thresholds") else SINGLE_LABEL
    one_column = {"text_columns": [stored.get("text_column")], "pair_column": None, "separator": "\n"}
    return {"task": task, **stored, "inputs": stored.get("inputs") or one_column}


def is_encoder_half(architectures: list[str] | None) -> bool:
    """For such a model, transformers' AutoModel would make up a decoder."""
    return any(name.endswith("T5EncoderModel") for name in architectures or [])
