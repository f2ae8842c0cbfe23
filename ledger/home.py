"""Which project a folder is, and that project's home in the user's state folder, where git cannot reach."""

import hashlib
import json
import logging
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from rungway.files import write_text
from rungway.ledger.errors import LedgerError
from rungway.ledger.folder import fingerprint
from rungway.ledger.formats import Format, NewerFormatError
from rungway.ledger.leases import parts_of, prefix_of

PRIVATE, MARKER, GIT_MARKER = ".rungway", "copy.json", ".git/rungway-project"
HASHES = "hashes"
ADDRESS_FORMAT = Format()
MARKER_FORMAT = Format()
"""Of the files that say which project a folder is."""
ID = re.compile(r"[0-9a-f]{8}")

log = logging.getLogger("rungway")


@dataclass(frozen=True)
class Home:
    id: str
    """It is in the name of everything that the project rents."""
    path: Path

    @classmethod
    def of(cls, project_id: str) -> "Home":
        return cls(project_id, user_state_path("rungway") / "projects" / project_id)

    @property
    def journal(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def shelter(self) -> Path:
        """Takes the results that arrive while the project's folder cannot be found."""
        return self.path / "shelter"

    def address(self) -> dict[str, Any]:
        """The `path` and the `folder` fingerprint at which the project was last seen."""
        path = self.path / "address.json"
        try:
            return ADDRESS_FORMAT.upgrade(_read(path), path)
        except NewerFormatError as error:  # taken for a missing one, it would make this a new project at $0
            raise LedgerError(str(error)) from None
        except ValueError:
            return {}

    def leave_markers(self, root: Path) -> None:
        """They travel with the folder to another file system. `inode` is for releases without a journal."""
        private = root / PRIVATE
        marker = {"id": self.id, "path": str(private.resolve()), "inode": private.stat().st_ino}
        _write(private / MARKER, {**marker, "folder": fingerprint(root), "host": socket.gethostname()})
        if (root / GIT_MARKER).parent.is_dir():
            _write(root / GIT_MARKER, {"id": self.id})


def recognise(root: Path) -> Home:
    """The folder itself is known after a clean or a rename. After a move, its files say what it was.

    A new project's id is worked out from its folder, so that it can find its machines with no file at all.
    """
    root, folder = root.resolve(), fingerprint(root)
    if root == (sheltered := Home.of(root.parent.name)).shelter.resolve():
        return sheltered
    entry = user_state_path("rungway") / "folders" / f"{folder}.json"
    known = _id_in(entry) or next(_claims(root, folder), None)
    home = Home.of(known or hashlib.sha256(f"{socket.gethostname()} {folder}".encode()).hexdigest()[:8])
    if not (known or home.path.exists()) and _had_a_project(root):
        log.warning(f"Note: {root} is a new project, and starts at $0. Another one had this path before.")
    with suppress(OSError):  # without a journal nothing is rented, and that error says why
        home.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        _write(entry, {"id": home.id})
        if home.address() != (address := {"path": str(root), "folder": folder}):
            _write(home.path / "address.json", address, ADDRESS_FORMAT)
    return home


def vanished() -> list[Home]:
    """The projects whose folder is not where it was last seen, and that may have left a lease or staged data."""
    signs = (user_state_path("rungway").glob(f"projects/*/{each}") for each in ("locks/rungway-*.lock", f"{HASHES}/*"))
    ids = sorted({path.parts[-3] for paths in signs for path in paths})
    addresses = _addresses_of(ids)
    return [home for home, at in addresses.items() if at and fingerprint(Path(at["path"])) != at["folder"]]


def _claims(root: Path, folder: str | None) -> Iterator[str]:
    """The ids that the folder's files name, and that no other folder still answers to. A copy has none."""
    marker, marked = _read(private := root / PRIVATE / MARKER), _id_in(private)
    if marked and not Home.of(marked).address():  # from before the journal, or from another user of this folder
        same_path = marker.get("path") == str(private.parent)
        if marker.get("folder") == folder or (same_path and marker.get("host") == socket.gethostname()):
            yield marked
        # With the path alone it may be a copy on another host, so it takes the id only to end a lease.
        if "folder" not in marker and (
            marker.get("inode") == private.parent.stat().st_ino or (same_path and _has_unsettled_lease(root, marked))
        ):
            yield marked
    owners = {parts[0] for path in root.glob("ledger/leases/*.json") if (parts := parts_of(path.stem))}
    last_here_first = sorted(owners, key=lambda owner: (Home.of(owner).address().get("path") != str(root), owner))
    for claimed in filter(None, (marked, _id_in(root / GIT_MARKER), *last_here_first)):
        address = Home.of(claimed).address()
        if address and (address.get("folder") == folder or fingerprint(Path(address["path"])) != address["folder"]):
            yield claimed


def _has_unsettled_lease(root: Path, owner: str) -> bool:
    return not all(_read(path).get("cleared_at") for path in root.glob(f"ledger/leases/{prefix_of(owner)}*.json"))


def _had_a_project(root: Path) -> bool:
    ids = (path.parent.name for path in user_state_path("rungway").glob("projects/*/journal.sqlite"))
    return any(address.get("path") == str(root) for address in _addresses_of(ids).values())


def _addresses_of(ids: Iterable[str]) -> dict[Home, dict[str, Any]]:
    """Leaves out the projects that a newer Rungway looks after."""
    addresses = {}
    for home in map(Home.of, ids):
        with suppress(LedgerError):
            addresses[home] = home.address()
    return addresses


def _id_in(path: Path) -> str | None:
    return found if ID.fullmatch(found := str(_read(path).get("id"))) else None


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _write(path: Path, content: dict[str, Any], kind: Format = MARKER_FORMAT) -> None:
    if _read(path) != (content := kind.stamped(content)):
        write_text(path, json.dumps(content))
