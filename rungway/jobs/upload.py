"""Chooses which of the project's files go to the machine with the user's command."""

import os
from collections.abc import Container
from pathlib import Path

from pathspec import GitIgnoreSpec

from rungway.errors import ConfigError
from rungway.jobs.credentials import credential_in, is_secret
from rungway.providers.job import is_empty_folder
from rungway.wording import amount_of_data, counted

NEVER = (".git", ".rungway")
OUR_RECORDS = ("runs", "ledger/leases", "ledger/cost_ledger.csv", "ledger/cost_decisions.md")
SHOWN_LEFT_OUT = 12
COPIED_BYTES = 32 << 20

Rules = list[tuple[Path, GitIgnoreSpec]]


class Upload:
    def __init__(self, project: Path, wanted: set[Path], staged: Container[str]) -> None:
        """`wanted` are the paths that --include names, and `staged` the sources of --data."""
        self._project = project
        self._wanted = wanted
        self._staged = staged
        self._above_wanted = {parent for path in wanted for parent in path.parents}
        self.files: dict[str, Path] = {}
        """The keys are paths in the project. Empty folders are among them."""
        self.left_out: dict[str, str] = {}
        """Each file or folder that stays behind, with the reason."""
        self.suspected: set[str] = set()
        """Those of them that stay because one of their lines looks like a credential."""
        self._secret: set[str] = set()
        """Those of them that are never uploaded."""

    @property
    def sizes(self) -> dict[str, int]:
        return {name: path.stat().st_size for name, path in self.files.items() if path.is_file()}

    def too_large_to_copy(self) -> list[str]:
        """A run keeps copies up to COPIED_BYTES: first of what was not asked for with --include, smallest first."""
        sizes = self.sizes

        def priority(name: str) -> tuple[bool, int]:
            path = self.files[name]
            is_included = not self._wanted.isdisjoint((path, *path.parents))
            return is_included, sizes[name]

        large = []
        room = COPIED_BYTES
        for name in sorted(sizes, key=priority):
            if sizes[name] > room:
                large.append(name)
            else:
                room -= sizes[name]
        return large

    def describe(self) -> list[str]:
        sizes = self.sizes.values()
        names = [name for name in self.left_out if name.rstrip("/") not in OUR_RECORDS]
        # Secrets come first, since those are what a command is most likely to miss.
        names.sort(key=lambda name: name not in self._secret and name not in self.suspected)
        return [
            f"Upload {counted(len(sizes), 'file')}, {amount_of_data(sum(sizes))}",
            *left_out_lines([f"{name} ({self.left_out[name]})" for name in names]),
        ]

    def walk(self, folder: Path, rules: Rules, excluded: str | None, included: bool) -> None:
        """`excluded` says why the folder stays behind, if it is entered only for a path in it that is wanted."""
        rules = rules + _rules_of(folder)
        for path in sorted(folder.iterdir()):
            if path.name not in NEVER and path.name != "__pycache__":
                self._visit(path, rules, excluded, included or path in self._wanted)

    def _visit(self, path: Path, rules: Rules, excluded: str | None, included: bool) -> None:
        name = path.relative_to(self._project).as_posix()
        shown_name = _with_slash(name, path)
        reason = None if included else excluded or self._reason_to_leave(path, name, rules)
        if self._staged and str(path.resolve()) in self._staged:
            reason = "is staged with --data"
        elif is_secret(path):
            reason = "may hold a secret"
            self._secret.add(shown_name)
        elif reason is None and path not in self._wanted and (line := credential_in(path)):
            reason = f"may hold a secret, on line {line}; `--include {name}` uploads it anyway"
            self.suspected.add(shown_name)
        elif reason is None and is_empty_folder(path):
            pass  # it is uploaded as it is, since a command may expect it
        elif path.is_dir() and (reason is None or path in self._above_wanted):
            if not any(path.samefile(parent) for parent in path.parents):
                self.walk(path, rules, reason, included)
                return
            reason = "links to a folder above itself"
        elif reason is None and not (path.is_file() and os.access(path, os.R_OK)):
            reason = "is not a readable file"
        if reason is None:
            self.files[name] = path
        else:
            self.left_out[shown_name] = reason

    def _reason_to_leave(self, path: Path, name: str, rules: Rules) -> str | None:
        """Gives only the reasons that --include overrides."""
        if name in OUR_RECORDS:
            return "belongs to Rungway"
        if _is_ignored(path, rules):
            return "is in .gitignore"
        if path.is_dir() and (path / "pyvenv.cfg").exists():
            return "is a virtual environment"
        if not path.resolve().is_relative_to(self._project):
            return "links to outside the project"
        return None


def left_out_lines(entries: list[str]) -> list[str]:
    shown = entries[:SHOWN_LEFT_OUT]
    if len(entries) > SHOWN_LEFT_OUT:
        shown.append(f"{len(entries) - SHOWN_LEFT_OUT:,} more")
    return [f"       left out: {entry}" for entry in shown]


def choose_files(project: Path, include: list[str], staged: Container[str] = ()) -> Upload:
    """`include` are paths or globs, relative to the project. They override everything but the rule on secrets."""
    wanted: set[Path] = set()
    for pattern in include:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise ConfigError(f"--include {pattern}: only what is inside the project, {project}, can be uploaded.")
        matches = [project / pattern] if (project / pattern).exists() else list(project.glob(pattern))
        if not matches:
            raise ConfigError(f"--include {pattern} matches nothing in {project}.")
        wanted.update(matches)
    upload = Upload(project, wanted, staged)
    upload.walk(project, _rules_above(project), excluded=None, included=project in wanted)
    return upload


def _rules_above(project: Path) -> Rules:
    """Gives the rules of the repository that the project lies in, unless those ignore the project as a whole."""
    repository = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), project)
    above = [folder for folder in reversed(project.parents) if folder.is_relative_to(repository)]
    rules = [rule for folder in above for rule in _rules_of(folder)]
    return [] if _is_ignored(project, rules) else rules


def _rules_of(folder: Path) -> Rules:
    files = [path for path in (folder / ".git" / "info" / "exclude", folder / ".gitignore") if path.is_file()]
    lines = [line for path in files for line in path.read_text("utf-8-sig", errors="replace").splitlines()]
    try:
        return [(folder, GitIgnoreSpec.from_lines(lines))] if lines else []
    except ValueError as error:
        raise ConfigError(f"{folder / '.gitignore'}: {error}") from None


def _is_ignored(path: Path, rules: Rules) -> bool:
    """As in git, the deepest .gitignore that has something to say decides."""
    for folder, spec in reversed(rules):
        verdict = spec.check_file(_with_slash(path.relative_to(folder).as_posix(), path)).include
        if verdict is not None:
            return verdict
    return False


def _with_slash(name: str, path: Path) -> str:
    return f"{name}/" if path.is_dir() else name
