"""The earlier runs in which a unit was the same work as in a new sweep or map: the same code on the same data."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from rungway.errors import ConfigError
from rungway.events import warn
from rungway.jobs.command import CODE_FOLDER, REQUIREMENTS_FILE, command_of
from rungway.jobs.large_inputs import hashed, left_in_place, sha256_of, stamp_of
from rungway.jobs.record import Series
from rungway.jobs.run import Run, readable_runs
from rungway.jobs.series.store import Store
from rungway.jobs.series.units import Units
from rungway.jobs.upload import Upload
from rungway.settings.project import CONFIG_FILE
from rungway.spelling import resume

CODE_FILE = "code.json"
REQUIREMENTS = "--requirements"
IMAGE = "--image"
SHOWN_CHANGES = 3


@dataclass(frozen=True)
class Code:
    """All that a command's units are run with. It outlasts the run's copy of the project, which `prune` takes."""

    parts: dict[str, str]
    """The SHA-256 of each file by its path in the project; and what REQUIREMENTS and IMAGE stand for."""
    ignored: list[str]
    """The files and folders that go to the machine, and yet are no code."""

    def changes_since(self, earlier: "Code") -> list[str]:
        ignored = {*self.ignored, *earlier.ignored}

        def is_code(name: str) -> bool:
            path = PurePosixPath(name)
            return ignored.isdisjoint(map(str, (path, *path.parents)))

        differing = {name for name, _ in self.parts.items() ^ earlier.parts.items()}
        return sorted(filter(is_code, differing))

    def save(self, run: Run) -> None:
        run.write_json(CODE_FILE, asdict(self))


def code_to_upload(run: Run, upload: Upload, items: str = "") -> Code:
    """A raised cap, more items, the terminal's log or copied results are no new code, unless the command names them."""
    command = command_of(run)
    stamps = {name: stamp_of(upload.files[name]) for name in upload.sizes}
    files = {name: content.sha256 for name, content in hashed(run, str(run.project), stamps).files.items()}
    here = run.project / command.workdir
    given = [Path(path).resolve() for path in (items, run.config.copy_to) if path]
    beside = [run.project / CONFIG_FILE, here / "nohup.out", *here.glob("*.log"), *given]
    ignored = [
        path.relative_to(run.project).as_posix()
        for path in beside
        if run.project in path.parents and not any(path.name in word for word in command.argv)
    ]
    return Code(files | _environment(run, Path(command.requirements or "")), ignored)


def relatives_of(run: Run, identities: set[str], code: Code | None) -> list[Store]:
    """Gives them newest first. If there are none, it warns of the latest run with the same command and other code."""
    relatives = []
    warning = None
    for earlier in readable_runs(run.project):
        if not (earlier.record.series and earlier.record.series.identity in identities):
            continue
        with suppress(ConfigError, OSError):  # a run whose files are damaged has nothing to give
            store = Store(earlier)
            store.finished()  # it raises if they are
            changes = code.changes_since(_code_of(earlier)) if code else []
            if not changes:
                relatives.append(store)
            elif warning is None:
                warning = _other_code(store, changes)
    if warning and not relatives:
        warn(warning)
    return relatives


def is_same_request(earlier: Store, series: Series, units: Units) -> bool:
    ranks_alike = (earlier.series.metric, earlier.series.minimise) == (series.metric, series.minimise)
    return ranks_alike and earlier.units().keys() == units.keys()


def _code_of(run: Run) -> Code:
    if (run.path / CODE_FILE).exists():
        return Code(**run.read_json(CODE_FILE))
    # An earlier release kept no hashes, but it kept a copy. Once that is pruned, all of the code counts as changed.
    folder = run.path / CODE_FOLDER
    files = {path.relative_to(folder).as_posix(): sha256_of(path) for path in folder.rglob("*") if path.is_file()}
    files |= {name: content.sha256 for name, content in left_in_place(run).files.items()}
    return Code(files | _environment(run, run.path / REQUIREMENTS_FILE), [])


def _environment(run: Run, requirements: Path) -> dict[str, str]:
    command = command_of(run)
    return {REQUIREMENTS: sha256_of(requirements) if command.requirements else "", IMAGE: command.image or ""}


def _other_code(earlier: Store, changes: list[str]) -> str:
    run_id = earlier.run.run_id
    names = ", ".join(changes[:SHOWN_CHANGES])
    if len(changes) > SHOWN_CHANGES:
        names += f" and {len(changes) - SHOWN_CHANGES:,} more"
    news = f"The code is not that of run {run_id} ({names}), so this is a new run, and none of its results is reused."
    if len(earlier.finished()) < len(earlier.units()):
        news += f" To finish that run with the code that it began with: {resume(run_id, instruction=True)}."
    return news
