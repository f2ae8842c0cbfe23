"""Checks a run's model and tokenises its texts, on this side, where it costs nothing."""

import numpy as np

from rungway_core.errors import ConfigError
from rungway_core.runs.run import Size
from trainer.spec import ModelRef
from trainer.tokens import Tokens


def tokenise(model: ModelRef, texts: list[str], max_length: int) -> tuple[Tokens, Size]:
    from trainer.loading import load_outline, load_tokenizer, longest_input  # torch, which most commands never need

    try:
        outline, tokenizer = (
            load_outline(model.name, model.hub_revision),
            load_tokenizer(model.name, model.hub_revision),
        )
    except OSError as error:
        raise ConfigError(f"model: the tokenizer of {model.name} cannot be loaded: {error}") from None
    tokens, config = Tokens.of(tokenizer, texts, longest_input(outline, tokenizer, max_length)), outline.config
    layers, lengths = getattr(config, "num_hidden_layers", 12), tokens.lengths
    local = list(getattr(config, "layer_types", None) or []).count("sliding_attention")
    nearby = np.minimum(lengths, 2 * (getattr(config, "sliding_window", None) or 0))
    counts = {name: parameter.numel() for name, parameter in outline.named_parameters()}
    size = Size(
        parameters=sum(counts.values()),
        block_parameters=sum(count for name, count in counts.items() if any(map(str.isdigit, name.split(".")))),
        layers=layers,
        width=getattr(config, "hidden_size", 768),
        tokens=int(lengths.sum()),
        distinct_tokens=len(tokens.ids),
        longest=int(lengths.max()),
        attended_pairs=int((layers - local) * (lengths**2).sum() + local * (lengths * nearby).sum()),
    )
    return tokens, size
