"""Reading a model's own files from the Hub, or from a mirror of it."""

from rungway.models.base_model import resolve_model
from rungway.models.sentence_model import SentenceModel, read_sentence_model


def test_a_plain_encoder_needs_no_sentence_transformers_files():
    model, _ = resolve_model("distilbert/distilbert-base-uncased")
    assert read_sentence_model(model, tokenizer=None) == SentenceModel()
