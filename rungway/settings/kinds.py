"""Kinds of value that several sections of the settings take."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def as_list(value: Any) -> Any:
    """Takes `A,B`, or a lone value, where a list belongs."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


ONE_OR_MANY = BeforeValidator(as_list)
Names = Annotated[list[str], Field(min_length=1), ONE_OR_MANY]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
GpuCount = Annotated[int, Field(ge=1, le=16)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
