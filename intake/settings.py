"""The `data:` section of the configuration."""

import codecs
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator


class DataSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    train: str | None = None
    test: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    folds: int | None = Field(default=None, ge=2)
    test_fraction: float = Field(default=0.2, gt=0, lt=1)
    validation_fraction: float | None = Field(default=None, gt=0, lt=1)
    split_seed: int = Field(default=42, ge=0)
    encoding: str | None = None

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
