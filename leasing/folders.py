"""Where a run keeps what is pulled from its machines."""

from pathlib import Path


class RunFolder:
    def __init__(self, project: Path, run_id: str) -> None:
        self.project, self.run_id = project, run_id

    @property
    def path(self) -> Path:
        return self.project / "runs" / self.run_id

    def outputs(self, target: str) -> Path:
        return self.path / target

    def checkpoints(self, target: str) -> Path:
        return self.path / "checkpoints" / target

    def logs(self, lease: str) -> Path:
        return self.path / "leases" / lease
