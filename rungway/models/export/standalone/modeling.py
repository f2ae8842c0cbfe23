"""A text classifier and its pipeline, for transformers. See README.md."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.modeling_outputs import SequenceClassifierOutput

from rungway.models.export.standalone.exported import Encode, ExportedModel
from rungway.trainer.runtime.model_spec import SCORE, Pooling
from rungway.trainer.runtime.outputs import FLOOR
from rungway.trainer.standalone.pooled import PooledEncoder

TextClassificationPipeline: Any = transformers.TextClassificationPipeline


@dataclass(frozen=True)
class EncoderSettings:
    config: dict[str, Any]
    auto_class: str
    pooling: dict[str, Any]
    dense_shapes: dict[str, list[int]]

    def build(self) -> PooledEncoder:
        config = transformers.AutoConfig.for_model(**self.config)
        encoder = getattr(transformers, self.auto_class).from_config(config)
        return PooledEncoder(encoder, Pooling(**self.pooling), self.dense_shapes)


@dataclass(frozen=True)
class HeadSettings:
    width: int
    segments: bool
    """Whether the encoder is told which text of a pair each token belongs to."""
    weight: float
    bias: list[float] | None
    """With `weight`, this calibrates a shipped model. A rung's own model has none."""
    scale: dict[str, Any] | None = None


class PooledConfig(transformers.PreTrainedConfig):
    model_type = "pooled-classifier"
    encoders: dict[str, Any] | None = None
    """It has the `EncoderSettings` of each part that has an encoder."""
    head: dict[str, Any] | None = None
    """Only a model that is one encoder and one linear layer has these `HeadSettings`."""


class PooledForSequenceClassification(transformers.PreTrainedModel):
    config_class = PooledConfig
    _supports_sdpa = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        encoders = {name: EncoderSettings(**settings).build() for name, settings in config.encoders.items()}
        self.parts = torch.nn.ModuleDict(encoders)
        self.head = HeadSettings(**config.head) if config.head else None
        if self.head:
            self.classifier = torch.nn.Linear(self.head.width, config.num_labels)
        self.post_init()  # type: ignore[no-untyped-call]

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
        """Gives calibrated logits, or the score. Only the pipeline has the decision rule, and reads in windows.

        If export.json gives a `prompt` for the encoder, put it before each text before you tokenise.
        """
        if self.head is None:
            raise TypeError('This model needs the texts themselves, so use it through pipeline("text-classification").')
        [encoder] = self.parts.values()
        logits = self.classifier(encoder(input_ids, attention_mask, token_type_ids if self.head.segments else None))
        if self.head.bias is not None:
            logits = self.head.weight * self._floored(logits) + logits.new_tensor(self.head.bias)
        if scale := self.head.scale:
            logits = (scale["centre"] + scale["spread"] * logits).clamp(scale["lowest"], scale["highest"])
        return SequenceClassifierOutput(logits=logits)

    def _floored(self, logits: torch.Tensor) -> torch.Tensor:
        if self.config.problem_type == "regression":
            return logits
        if self.config.problem_type == "multi_label_classification":
            return logits.sigmoid().logit(FLOOR)
        return logits.softmax(1).clamp(FLOOR).log()


class PipelineModel(ExportedModel):
    """Its encoders are those that transformers has loaded."""

    def __init__(self, network: Any, device: torch.device) -> None:
        self.network = network
        self.device = device
        super().__init__(Path(network.name_or_path))

    def load_encoder(self, part_folder: Path) -> Encode:
        @torch.no_grad()
        def encode(arguments: dict[str, Any]) -> Any:
            tensors = {name: torch.from_numpy(array).to(self.device) for name, array in arguments.items()}
            return self.network.parts[part_folder.name](**tensors).float().cpu().numpy()

        return lambda batches: list(map(encode, batches))


class AnsweringPipeline(TextClassificationPipeline):  # type: ignore[misc]
    """Answers in the usual shape, with the model's own decision. A multi-label model gives a list for each text.

    It reads one text at a time, whatever the `batch_size`, and ignores `function_to_apply`.
    """

    def __init__(self, **options: Any) -> None:
        transformers.Pipeline.__init__(self, **options)  # the class between knows only the library's own models
        self.runtime = PipelineModel(self.model, self.device)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        return super().__call__(inputs, **options | {"batch_size": 1, "num_workers": 0})

    def preprocess(self, inputs: Any, **_: Any) -> Any:
        if isinstance(inputs, dict) and inputs.keys() == {"text", "text_pair"}:
            return {"row": [inputs["text"], inputs["text_pair"]]}
        if isinstance(inputs, dict) and inputs.keys() == {"text"}:
            return {"row": inputs["text"]}
        return {"row": inputs}

    def _forward(self, model_inputs: Any) -> Any:
        return self.runtime.answer(model_inputs["row"], probabilities=True)

    def postprocess(self, model_outputs: Any, top_k: int | None = 1, _legacy: bool = True, **_: Any) -> Any:
        """`_legacy` is how transformers says that no `top_k` was given. A row without text gets a label of None."""
        if self.runtime.spec.scale:
            return {"label": SCORE, "score": model_outputs.pop("prediction"), **model_outputs}

        probabilities = model_outputs["probabilities"]
        prediction = model_outputs["prediction"]
        remarks = {key: model_outputs[key] for key in ("abstained", "note") if key in model_outputs}

        def scored(label: str | None) -> dict[str, Any]:
            return {"label": label, "score": probabilities.get(label), **remarks}

        wants_the_decision = _legacy and top_k == 1
        if wants_the_decision and self.runtime.decider.output.labels_compete:
            return scored(prediction)
        if prediction is None:  # an empty list would say that the text has none of the labels
            return [scored(None)]
        if wants_the_decision:
            return [scored(label) for label in prediction]
        likeliest_first = sorted(probabilities, key=probabilities.get, reverse=True)
        return [scored(label) for label in likeliest_first[:top_k]]
