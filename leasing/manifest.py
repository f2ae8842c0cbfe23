"""What a runner says of its job. It comes from another machine, so nothing in it is trusted unchecked."""

from typing import Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from leasing.errors import PullError
from ledger.leases import Outcome
from providers.machine.runner import CHECKPOINTS, OUTPUTS


class Listed(BaseModel):
    size: int = Field(ge=0)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class Failure(BaseModel):
    kind: str
    message: str


class Manifest(BaseModel):
    format_version: Literal[1]
    outcome: Outcome | None = None
    """None in the snapshot of a job that is still running."""
    exit_code: int | None = None
    error: Failure | None = None
    areas: list[str]
    files: dict[str, Listed]

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, Listed]) -> dict[str, Listed]:
        for name in files:
            area, *parts = name.split("/")
            if area not in (OUTPUTS, CHECKPOINTS) or not parts or {"", ".", ".."} & set(parts) or "\0" in name:
                raise ValueError(f"{name!r} is outside the job's results")
        return files


def parse_manifest(raw: bytes) -> Manifest:
    try:
        return Manifest.model_validate_json(raw)
    except ValidationError as error:
        raise PullError(f"the job's manifest is not valid: {error.errors()[0]['msg']}") from None
