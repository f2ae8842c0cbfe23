"""A series in its run's folder: its units, the batches that they were dealt into, and what has come back.

units.json                    each unit's values, by its id
batches/BATCH.json            a `Batch`
batches/BATCH/LEASE-N.json    the `results` of one pack, and the `memory_gb` of the GPU that they ran on
batches/earlier/RUN.json      the same, for the finished units that were copied from that run
outputs/UNIT/, logs/UNIT.log  each unit's outputs and log
outputs/stray/BATCH/          the files that a command wrote in its copy of the project
"""

import errno
import json
import os
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rungway.events import warn
from rungway.files import sync_files
from rungway.jobs.run import UNITS_FILE, Run
from rungway.jobs.series.units import Units
from rungway.ledger.leases import Lease
from rungway.providers.machine.unit_pool import RESULTS

OUTPUTS_FOLDER = "outputs"
LOGS_FOLDER = "logs"
STRAY_FOLDER = "stray"
TAKEN_OVER = "earlier"
"""The batch in the results of units that another run did. Its name sorts before the batches of every kind."""


@dataclass(frozen=True)
class Batch:
    name: str
    """The name of its target in the ledger."""
    units: list[str]
    side_by_side: int
    alone: bool = False
    """Whether it runs one unit at a time, with one try each."""
    larger_than_gb: int | None = None
    """The size of the GPU on which its units have already failed."""


@dataclass(frozen=True)
class UnitResult:
    id: str
    seconds: float
    error: str | None
    batch: str
    memory_gb: int | None
    alone: bool = True
    """False if it went down with others, so that the failure may not be its own."""


class Store:
    def __init__(self, run: Run, drafted: Units | None = None) -> None:
        """`drafted` are units that are not saved yet."""
        assert run.record.series is not None
        self.run = run
        self.series = run.record.series
        self._units = drafted
        self._read: dict[Path, list[UnitResult]] = {}
        self._to_take: list[tuple[Store, list[UnitResult]]] = []

    def outputs(self, unit: str) -> Path:
        return self.run.path / OUTPUTS_FOLDER / unit

    def log(self, unit: str) -> Path:
        return self.run.path / LOGS_FOLDER / f"{unit}.log"

    def units(self) -> Units:
        if self._units is None:
            self._units = dict(self.run.read_json(UNITS_FILE)["units"])
        return self._units

    def batches(self) -> list[Batch]:
        """Oldest first."""
        return [self.batch(path.stem) for path in sorted((self.run.path / "batches").glob("*.json"))]

    def batch(self, name: str) -> Batch:
        return Batch(**self.run.read_json(f"batches/{name}.json"))

    def save_batch(self, batch: Batch) -> None:
        self.run.write_json(f"batches/{batch.name}.json", asdict(batch))

    def results(self, batch: str = "*") -> list[UnitResult]:
        """Gives them oldest first, with every failure."""
        results = []
        for path in sorted((self.run.path / "batches").glob(f"{batch}/*.json")):
            if path not in self._read:
                index = self.run.read_json(path)
                self._read[path] = [
                    UnitResult(**fields, batch=path.parent.name, memory_gb=index["memory_gb"])
                    for fields in index["results"]
                ]
            results += self._read[path]
        return results

    def has_results_of(self, lease: Lease) -> bool:
        return any((self.run.path / "batches" / lease.target).glob(f"{lease.name}-*.json"))

    def latest(self) -> dict[str, UnitResult]:
        """A unit that has finished is never dealt again, so its last result is the one that counts."""
        return {result.id: result for result in self.results()}

    def finished(self) -> set[str]:
        done_here = {unit for unit, result in self.latest().items() if not result.error and unit in self.units()}
        return done_here | {result.id for _, results in self._to_take for result in results}

    def take_over(self, earlier: "Store", is_whole: Callable[[str], bool]) -> int:
        """Drafts copies of the units that it has finished, and still has whole. Gives the number that were lacking."""
        wanted = (earlier.finished() & set(self.units())) - self.finished()
        results = [result for unit, result in earlier.latest().items() if unit in wanted and is_whole(unit)]
        if results:
            self._to_take.append((earlier, results))
        return len(results)

    def save_draft(self) -> None:
        self.run.write_json(UNITS_FILE, {"units": self.units()})
        while self._to_take:
            self._copy_from(*self._to_take.pop())

    def _copy_from(self, earlier: "Store", results: list[UnitResult]) -> None:
        """They are copies and not links, so that nothing that is done to one run reaches the other."""
        written: list[str] = []

        def copy(source: str | Path, target: str | Path) -> None:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            written.append(str(shutil.copy(source, target)))

        for result in results:
            shutil.copytree(earlier.outputs(result.id), self.outputs(result.id), copy_function=copy, dirs_exist_ok=True)
            if earlier.log(result.id).exists():
                copy(earlier.log(result.id), self.log(result.id))
        sync_files(written)
        index = [{"id": result.id, "seconds": result.seconds, "error": None} for result in results]
        self.run.write_json(f"batches/{TAKEN_OVER}/{earlier.run.run_id}.json", {"memory_gb": None, "results": index})

    def unpack(self, batch: Batch, settled: bool) -> None:
        """The index comes last, since it marks its units as done. A pack is kept while a machine may still list it."""
        index_folder = self.run.path / "batches" / batch.name
        packs = sorted(self.run.outputs(batch.name).glob("*.zip"))
        new_packs = [path for path in packs if not (index_folder / f"{path.stem}.json").exists()]
        written: list[str] = []
        indexes = {path.stem: self._extract(path, set(batch.units), written) for path in new_packs}
        sync_files(written)
        for name, index in indexes.items():
            self.save_results(batch, name, index)
        if settled:
            self._clear_up(batch)

    def _clear_up(self, batch: Batch) -> None:
        """Keeps the batch's stray files, and deletes its packs and the checkpoints of its finished units."""
        downloaded = self.run.outputs(batch.name)
        outputs = self.run.path / OUTPUTS_FOLDER
        outputs.mkdir(exist_ok=True)
        stray = downloaded / STRAY_FOLDER
        if stray.exists():
            shutil.copytree(stray, outputs / STRAY_FOLDER, copy_function=os.replace, dirs_exist_ok=True)
        shutil.rmtree(downloaded, ignore_errors=True)
        done = {result.id for result in self.results(batch.name) if not result.error}
        for checkpoint in self.run.checkpoints("").glob("*/*"):
            if checkpoint.name in done:
                shutil.rmtree(checkpoint, ignore_errors=True)

    def save_results(self, batch: Batch, name: str, index: dict[str, Any]) -> None:
        self.run.write_json(f"batches/{batch.name}/{name}.json", index)

    def _extract(self, path: Path, dealt: set[str], written: list[str]) -> dict[str, Any]:
        """A pack comes from another machine, so it may write only where its own batch's units belong."""
        with zipfile.ZipFile(path) as pack:
            index = json.loads(pack.read(RESULTS))
            results = [result for result in index["results"] if result["id"] in dealt]
            units = {result["id"] for result in results}
            for unit in units:
                shutil.rmtree(self.outputs(unit), ignore_errors=True)
                self.log(unit).unlink(missing_ok=True)
            for member in pack.infolist():
                area, name, *rest = [*member.filename.split("/"), ""]
                is_log = area == LOGS_FOLDER and name.removesuffix(".log") in units and rest == [""]
                is_output = area == OUTPUTS_FOLDER and name in units and ".." not in rest
                if is_log or is_output:
                    written.append(self._extract_member(pack, member, name))
        return {"memory_gb": index["memory_gb"], "results": results}

    def _extract_member(self, pack: zipfile.ZipFile, member: zipfile.ZipInfo, unit: str) -> str:
        try:
            path = Path(pack.extract(member, self.run.path))
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            path = self.run.path / f"unplaced-{unit}-{member.CRC:08x}"
            path.write_bytes(pack.read(member))
            warn(f"{member.filename!a} cannot have that name here ({error.strerror}). It is {path}.")
        mode = (member.external_attr >> 16) & 0o777
        least_mode = 0o700 if member.is_dir() else 0o400
        with suppress(OSError):  # not every file system has modes
            path.chmod(mode | least_mode)
        return str(path)
