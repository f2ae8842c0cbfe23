"""The `data:` section of the configuration."""

import codecs
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _unwrapped(names: str | list[str]) -> str | list[str] | None:
    return names if isinstance(names, str) or names[1:] else next(iter(names), None)


Names = Annotated[str | list[str], AfterValidator(_unwrapped)]
UNLESS_SET = Field(exclude_if=lambda value: not value)


class DataSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    train: str | None = None
    test: str | None = None
    text_column: Names | None = None
    label_column: Names | None = None
    group_column: str | None = None
    folds: int | None = Field(default=None, ge=2)
    test_fraction: float = Field(default=0.2, gt=0, lt=1)
    validation_fraction: float | None = Field(default=None, gt=0, lt=1)
    split_seed: int = Field(default=42, ge=0)
    encoding: str | None = None
    # While unset, these stay out of the stored settings, by whose hash a sweep or a schedule knows its earlier runs.
    validation: Annotated[str | None, UNLESS_SET] = None
    split_column: Annotated[str | None, UNLESS_SET] = None
    pair_column: Annotated[str | None, UNLESS_SET] = None
    multi_label: Annotated[bool, UNLESS_SET] = False
    label_separator: Annotated[str | None, UNLESS_SET] = None
    no_header: Annotated[bool, UNLESS_SET] = False
    extends: Annotated[str | None, UNLESS_SET] = None
    skip_empty: Annotated[bool, UNLESS_SET] = False
    skip_label: Annotated[Names | None, UNLESS_SET] = None
    unknown_label: Annotated[str | None, UNLESS_SET] = None

    @property
    def text_columns(self) -> list[str]:
        return _listed(self.text_column)

    @property
    def label_columns(self) -> list[str]:
        """With one label for each text, the last that was named."""
        return _listed(self.label_column)[0 if self.multi_label else -1 :]

    @property
    def skipped_labels(self) -> list[str]:
        return _listed(self.skip_label)

    @property
    def files(self) -> list[str]:
        return [file for file in (self.train, self.validation, self.test) if file]

    @field_validator(
        "validation", "test", "split_column", "group_column", "pair_column", "label_separator", "extends",
        "unknown_label",
    )  # fmt: skip
    @classmethod
    def _unset_if_empty(cls, value: str | None) -> str | None:
        """That is how a flag takes back what rungway.yaml has set."""
        return value or None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try utf-8, cp1252 or shift_jis") from None

    @model_validator(mode="after")
    def _one_kind_of_folds(self) -> Self:
        if self.folds and self.group_column:
            raise ValueError("set folds or group_column, not both: with group_column each group is one fold")
        return self

    @model_validator(mode="after")
    def _each_has_a_use(self) -> Self:
        if self.label_separator and not self.multi_label:
            raise ValueError("label_separator is for multi_label data, so set that too")
        if self.unknown_label and self.multi_label:
            raise ValueError("unknown_label is for single-label data; in multi-label data, give such rows no label")
        return self
