"""Where a run keeps what is pulled from its machines."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunFolder:
    project: Path
    run_id: str

    @property
    def path(self) -> Path:
        return self.project / "runs" / self.run_id

    def outputs(self, target: str) -> Path:
        return self.path / target

    def checkpoints(self, target: str) -> Path:
        return self.path / "checkpoints" / target

    def logs(self, lease: str) -> Path:
        return self.path / "leases" / lease
