"""Loads the base model, and merges LoRA's adapter into it."""

from pathlib import Path

from peft import PeftModel

from ...runtime.file_names import ADAPTER_FOLDER
from ...runtime.model_spec import ModelSpec
from ..folder_model import LOADERS, RungLoader
from ..pretrained import PretrainedVectors, load_base_model


def load_adapted(folder: Path, spec: ModelSpec) -> PretrainedVectors:
    base, tokenizer = load_base_model(spec)
    encoder = PeftModel.from_pretrained(base, str(folder / ADAPTER_FOLDER)).merge_and_unload()
    return PretrainedVectors(folder, spec, encoder, tokenizer)


LOADERS["lora"] = RungLoader(load_adapted, compares_pairs=False)
