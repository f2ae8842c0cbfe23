"""A text classifier and its pipeline, for transformers. See README.md."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.modeling_outputs import SequenceClassifierOutput

from rungway.models.export.standalone.pooled import Pooled
from rungway.models.export.standalone.runtime import Encode, Runtime

TextClassificationPipeline: Any = transformers.TextClassificationPipeline


class PooledConfig(transformers.PreTrainedConfig):
    model_type = "pooled-classifier"
    encoders: dict[str, Any] | None = None
    """For each part that has one: its `config`, `auto_class` and `pooling`."""
    head: dict[str, Any] | None = None
    """Only a model that is one encoder and one linear layer has it: the layer's `width`, and its calibration."""


class PooledForSequenceClassification(transformers.PreTrainedModel):
    config_class = PooledConfig
    _supports_sdpa = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.parts = torch.nn.ModuleDict()
        for name, about in config.encoders.items():
            own = transformers.AutoConfig.for_model(**about["config"])
            self.parts[name] = Pooled(getattr(transformers, about["auto_class"]).from_config(own), about["pooling"])
        if config.head:
            self.classifier = torch.nn.Linear(config.head["width"], config.num_labels)
        self.post_init()  # type: ignore[no-untyped-call]

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
        """Gives calibrated logits. The decision rule is the pipeline's."""
        if not (head := self.config.head):
            raise TypeError('This model needs the texts themselves, so use it through pipeline("text-classification").')
        [part] = self.parts.values()
        logits = self.classifier(part(input_ids, attention_mask, token_type_ids if head["segments"] else None))
        if head["bias"] is not None:
            several = self.config.problem_type == "multi_label_classification"
            logits = logits.sigmoid().logit(head["floor"]) if several else logits.softmax(1).clamp(head["floor"]).log()
            logits = head["weight"] * logits + logits.new_tensor(head["bias"])
        return SequenceClassifierOutput(logits=logits)


class AnsweringPipeline(TextClassificationPipeline):  # type: ignore[misc]
    """Answers in the usual shape, with the model's own decision. A multi-label model gives a list for each text."""

    def __init__(self, **options: Any) -> None:
        transformers.Pipeline.__init__(self, **options)  # the class between knows only the library's own models
        self.runtime = Runtime(Path(self.model.name_or_path), self.encoder)

    def encoder(self, folder: Path) -> Encode:
        @torch.no_grad()
        def encode(inputs: dict[str, Any]) -> Any:
            tensors = {name: torch.from_numpy(each).to(self.device) for name, each in inputs.items()}
            return self.model.parts[folder.name](**tensors).float().cpu().numpy()

        return encode

    def __call__(self, inputs: Any, **options: Any) -> Any:
        return super().__call__(inputs, **options | {"batch_size": 1, "num_workers": 0})

    def preprocess(self, inputs: Any, **_: Any) -> Any:
        if isinstance(inputs, dict) and "text" in inputs and inputs.keys() <= {"text", "text_pair"}:
            return {"row": [inputs["text"], inputs["text_pair"]] if "text_pair" in inputs else inputs["text"]}
        return {"row": inputs}

    def _forward(self, model_inputs: Any) -> Any:
        return self.runtime.answer(model_inputs["row"], probabilities=True)

    def postprocess(self, model_outputs: Any, top_k: int | None = 1, _legacy: bool = True, **_: Any) -> Any:
        shares, given = model_outputs["probabilities"], model_outputs["prediction"]
        more = {"abstained": model_outputs["abstained"]} if "abstained" in model_outputs else {}
        if _legacy and top_k == 1 and isinstance(given, str):
            return {"label": given, "score": shares[given], **more}
        labels = given if _legacy and top_k == 1 else sorted(shares, key=shares.get, reverse=True)[:top_k]
        return [{"label": label, "score": shares[label], **more} for label in labels]
