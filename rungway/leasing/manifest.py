"""What a runner says of its job. It comes from another machine, so nothing in it is trusted unchecked."""

import re
from collections.abc import Collection

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator

from rungway.leasing.errors import DownloadError
from rungway.ledger.formats import Format, NewerFormatError
from rungway.ledger.leases import Outcome
from rungway.providers.machine.layout import BLOBS, CHECKPOINTS, OUTPUTS, PLAIN_MODE

MANIFEST_FORMAT = Format()
INSIDE = re.compile(rf"({OUTPUTS}|{CHECKPOINTS})(/(?!\.\.?(/|\Z))[^/\0]+)+")


class ListedFile(BaseModel):
    size: int = Field(ge=0)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    mode: int = Field(default=PLAIN_MODE, ge=0, le=0o777)
    at: str | None = Field(default=None, pattern=rf"^{BLOBS}/[0-9a-f]+$")
    """The blob that holds its bytes, from `offset` on. Without one, it is read by its name."""
    offset: int = Field(default=0, ge=0)


class Failure(BaseModel):
    kind: str
    message: str


class Manifest(BaseModel):
    format_version: int
    outcome: Outcome | None = None
    """It is None in the snapshot of a job that is still running."""
    exit_code: int | None = None
    error: Failure | None = None
    areas: list[str]
    files: dict[str, ListedFile]
    folders: list[str] = []
    """The empty folders, which no file's name implies."""
    skipped: dict[str, str] = {}
    """Why each of these is not among the files."""

    @field_validator("files", "folders")
    @classmethod
    def _stay_inside(cls, names: Collection[str]) -> Collection[str]:
        for name in names:
            if not INSIDE.fullmatch(name):
                raise ValueError(f"{name!r} is outside the job's results")
        return names


def parse_manifest(raw: bytes) -> Manifest:
    try:
        content = MANIFEST_FORMAT.upgrade(TypeAdapter(object).validate_json(raw), "The job's manifest")
        return Manifest.model_validate(MANIFEST_FORMAT.stamped(content))
    except NewerFormatError as error:
        raise DownloadError(str(error)) from None
    except ValidationError as error:
        raise DownloadError(f"the job's manifest is not valid: {error.errors()[0]['msg']}") from None
    except ValueError as error:
        raise DownloadError(f"the job's manifest is not valid: {error}") from None
