"""Tiny encoders with random weights, saved as people save theirs."""

from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoTokenizer

NARROW = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def with_tokenizer(folder, model, tiny_model):
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(folder)
    return folder


def sentence_model(folder, base, *after, include_prompt=True, mode="mean", **options):
    pooling = modules.Pooling(32, mode, include_prompt=include_prompt)
    SentenceTransformer(modules=[modules.Transformer(str(base)), pooling, *after], **options).save(str(folder))
    return folder
