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
        self.project, self.wanted, self.staged = project, wanted, staged
        self.on_the_way = {parent for path in wanted for parent in path.parents}
        self.files: dict[str, Path] = {}
        """The keys are paths in the project. Empty folders are among them."""
        self.left_out: dict[str, str] = {}
        """Each file or folder that stays behind, with the reason."""

    @property
    def sizes(self) -> dict[str, int]:
        return {name: path.stat().st_size for name, path in self.files.items() if path.is_file()}

    def too_large_to_copy(self) -> list[str]:
        """A run keeps copies up to COPIED_BYTES: first of what was not asked for with --include, smallest first."""
        sizes = self.sizes

        def turn(name: str) -> tuple[bool, int]:
            return not self.wanted.isdisjoint((self.files[name], *self.files[name].parents)), sizes[name]

        large, room = [], COPIED_BYTES
        for name in sorted(sizes, key=turn):
            if sizes[name] > room:
                large.append(name)
            else:
                room -= sizes[name]
        return large

    def describe(self) -> list[str]:
        sizes = self.sizes.values()
        # Secrets first: those are what a command is most likely to miss.
        theirs = (item for item in self.left_out.items() if item[0].rstrip("/") not in OUR_RECORDS)
        left_out = [f"{name} ({reason})" for name, reason in sorted(theirs, key=lambda item: "secret" not in item[1])]
        if len(left_out) > SHOWN_LEFT_OUT:
            left_out[SHOWN_LEFT_OUT:] = [f"{len(left_out) - SHOWN_LEFT_OUT:,} more"]
        return [
            f"Upload {counted(len(sizes), 'file')}, {amount_of_data(sum(sizes))}",
            *(f"       left out: {e}" for e in left_out),
        ]

    def walk(self, folder: Path, rules: Rules, excluded: str | None, forced: bool) -> None:
        rules = rules + _rules_of(folder)
        for path in sorted(folder.iterdir()):
            if path.name in NEVER or path.name == "__pycache__":
                continue
            name = path.relative_to(self.project).as_posix()
            asked = forced or path in self.wanted
            reason = None if asked else excluded or self._reason(path, name, rules)
            if self.staged and str(path.resolve()) in self.staged:
                reason = "is staged with --data"
            elif is_secret(path):
                reason = "may hold a secret"
            elif reason is None and path not in self.wanted and (line := credential_in(path)):
                reason = f"may hold a secret, on line {line}; `--include {name}` uploads it all the same"
            elif reason is None and is_empty_folder(path):
                pass
            elif path.is_dir() and (reason is None or path in self.on_the_way):
                if not any(path.samefile(parent) for parent in path.parents):
                    self.walk(path, rules, reason, asked)
                    continue
                reason = "links to a folder above itself"
            elif reason is None and not (path.is_file() and os.access(path, os.R_OK)):
                reason = "is not a readable file"
            if reason is None:
                self.files[name] = path
            else:
                self.left_out[name + "/" * path.is_dir()] = reason

    def _reason(self, path: Path, name: str, rules: Rules) -> str | None:
        if name in OUR_RECORDS:
            return "belongs to Rungway"
        if _is_ignored(path, rules):
            return "is in .gitignore"
        if path.is_dir() and (path / "pyvenv.cfg").exists():
            return "is a virtual environment"
        return None if path.resolve().is_relative_to(self.project) else "links to outside the project"


def choose_files(project: Path, include: list[str], staged: Container[str] = ()) -> Upload:
    """`include` are paths or globs, relative to the project. They override everything but the rule on secrets."""
    wanted: set[Path] = set()
    for pattern in include:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise ConfigError(f"--include {pattern}: only what is inside the project, {project}, can be uploaded.")
        if not (matches := [project / pattern] if (project / pattern).exists() else list(project.glob(pattern))):
            raise ConfigError(f"--include {pattern} matches nothing in {project}.")
        wanted.update(matches)
    upload = Upload(project, wanted, staged)
    repository = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), project)
    above = [folder for folder in reversed(project.parents) if folder.is_relative_to(repository)]
    rules = [rule for folder in above for rule in _rules_of(folder)]
    # A project that its enclosing repository ignores as a whole is not governed by that repository's rules.
    upload.walk(project, [] if _is_ignored(project, rules) else rules, None, forced=project in wanted)
    return upload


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
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * path.is_dir()).include
        if verdict is not None:
            return verdict
    return False
