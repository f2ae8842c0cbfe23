"""Writes the rungway.yaml of a new project, which shows every key at its default."""

import textwrap
from decimal import Decimal
from typing import Any

import yaml

from rungway.ledger.settings import DEFAULT_RUN_CAP_USD
from rungway.settings.schema import OPTIONS, Settings
from rungway.settings.validation import fields_of

LINE_WIDTH = 120
COMMENT_COLUMN = 28
OPENING = "# Every key is optional, and each is shown at its default. Paths are relative to this file."

# The keys that most people set come first, and the budget last. The others follow the order of their fields.
FIRST_KEYS = (
    "data", "model", "auto_minutes", "rungs", "seeds", "metric", "ship", "max_latency_ms", "label_names",
    "min_precision", "max_abstain", "max_fpr", "positive", "recipe",
)  # fmt: skip
LAST_KEY = "budget"
PARAGRAPHS_BEGIN_AT = ("model", "min_precision", "compute", "batch_table", "schedules")
HEADINGS = {
    "min_precision": "The shipped model's decision rule. `rungway threshold` changes it without training.",
    "review_usd": "These six are the project's. No flag, --config file or flow parameter can change them.",
}
LIST_EXAMPLES = {
    "compute": (
        "- {provider: local, hourly_rate_usd: 0}",
        "# - {provider: runpod, gpu_order: [NVIDIA A100-SXM4-80GB], datacenters: [US-MD-1], max_hourly_usd: 2.50}",
        "# - {provider: modal, gpu_order: [L4, A10]}",
        "# - {provider: ssh, host: my-gpu-box}",
    ),
    "schedules": (
        '# - {name: nightly, rung: lora, cron: "0 2 * * *", timezone: UTC, skip_unchanged: true, '
        "parameters: {cap_usd: 2}}",
        "# - {name: hourly, rung: classical-floor, every_minutes: 60, active: false}",
    ),
}
# The recipe belongs to the trainer, which runs without the rest of Rungway, so its fields cannot carry an `About`.
RECIPE_COMMENTS = {
    "epochs": "Unless you set it: 2, or up to 6 where the rows are few.",
    "max_length": "In tokens, within the model's limit. At 8192, a sentence model keeps its own length.",
    "learning_rate": "Unless you set it: 1.0e-3 for lora, and 1.0e-4 for full-ft.",
    "warmup_fraction": "The share of the steps in which the learning rate rises, before its cosine decay.",
    "weight_decay": "AdamW's, for all weights but biases and norms.",
    "max_grad_norm": "The gradient is clipped to this norm.",
    "class_weights": "Balance the classes.",
    "lora_r": "The rank of the adapters.",
    "lora_alpha": "An adapter's update is scaled by this over lora_r.",
    "lora_dropout": "The dropout before each adapter.",
    "tfidf_features": "This many for words, and again for characters.",
    "tfidf_c": "The inverse regularisation of classical-floor: 10, and cross-validated for shipping.",
    "probe_c": "The inverse regularisation of frozen-probe, with the same default.",
    "attention": "It falls back to sdpa, then eager. flash_attention_2 is tried first if you name it.",
    "batching": "With table instead of length, the device's batch_table row is run literally.",
    "checkpoint_seconds": "The time between checkpoints. One is also written when the job is stopped.",
}


def template_text() -> str:
    defaults = default_settings()
    shapes = fields_of(Settings)
    other_keys = [key for key in shapes if key not in (*FIRST_KEYS, LAST_KEY)]
    lines = [OPENING]
    for key in (*FIRST_KEYS, *other_keys, LAST_KEY):
        value = getattr(defaults, key)
        inner_keys = fields_of(shapes[key])
        if inner_keys or key in PARAGRAPHS_BEGIN_AT:
            lines.append("")
        if inner_keys:
            lines.append(f"{key}:")
            for inner_key in inner_keys:
                lines += _setting_lines(key, inner_key, getattr(value, inner_key))
        else:
            lines += _setting_lines(None, key, value)
    return "\n".join(lines) + "\n"


def default_settings() -> Settings:
    """The run's cap is None while nobody has set it, and the template shows the amount that this stands for."""
    return Settings.model_validate({"budget": {"run_cap_usd": DEFAULT_RUN_CAP_USD}})


def _setting_lines(section: str | None, key: str, value: Any) -> list[str]:
    indent = "  " if section else ""
    comments = comments_on(section, key)
    above = [line for comment in comments for line in _comment_lines(comment, indent)]
    if key in LIST_EXAMPLES:
        return [*above, f"{key}:", *(f"  {line}" for line in LIST_EXAMPLES[key])]

    heading = _comment_lines(HEADINGS.get(key, ""), indent)
    setting = f"{indent}{key}: {as_yaml(value)}"
    if not above:
        return [*heading, setting]
    commented = f"{setting:<{COMMENT_COLUMN - 1}} # {' '.join(comments).strip()}"
    if len(commented) <= LINE_WIDTH:
        return [*heading, commented]
    return [*heading, *above, setting]


def comments_on(section: str | None, key: str) -> list[str]:
    if section == "recipe":
        return [RECIPE_COMMENTS.get(key, "")]
    [option] = (option for option in OPTIONS.values() if (option.section, option.field) == (section, key))
    return [option.help(), option.about.template_note]


def _comment_lines(comment: str, indent: str) -> list[str]:
    start = f"{indent}# "
    return textwrap.wrap(comment, LINE_WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def as_yaml(value: Any) -> str:
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_yaml(inner)}" for key, inner in value.items()) + "}"
    # PyYAML ends a lone scalar with a line of dots.
    return yaml.safe_dump(value, default_flow_style=True, width=float("inf")).removesuffix("...\n").strip()
