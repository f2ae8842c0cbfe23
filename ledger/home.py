"""Which project a folder is, and that project's home in the user's state folder, where git cannot reach.

The state folder holds:

    folders/                  the id of each project folder, by its fingerprint
    model-keys/               the key of each shipped model's seen.npz
    projects/ID/
      journal.sqlite          leases, the CSV's own costs, decisions, and the providers' notes on each lease
      address.json            where the project was last seen
      answers/HASH.sqlite     a teacher's answers to one list of classes, without the texts
      locks/
      machines/, staged/      local jobs, and the buckets that are staged for them
      runpod/                 each pod's SSH key and known host
      hashes/                 remembered hashes of input files
      shelter/runs/           results that arrived while the project's folder could not be found
"""

import hashlib
import json
import logging
import re
import socket
from collections.abc import Iterable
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

PRIVATE = ".rungway"
MARKER = "copy.json"
GIT_MARKER = ".git/rungway-project"
HASHES = "hashes"
ADDRESS_FORMAT = Format()
MARKER_FORMAT = Format()
"""The format of the files that say which project a folder is."""
PROJECT_ID = re.compile(r"[0-9a-f]{8}")

log = logging.getLogger("rungway")


@dataclass(frozen=True)
class Home:
    id: str
    """The id is in the name of everything that the project rents."""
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
        """Gives the `path` and the `folder` fingerprint at which the project was last seen, or an empty dict."""
        path = self.path / "address.json"
        try:
            return ADDRESS_FORMAT.upgrade(_read(path), path)
        except NewerFormatError as error:  # If it were taken for missing, this would become a new project at $0.
            raise LedgerError(str(error)) from None
        except ValueError:
            return {}

    def leave_markers(self, root: Path) -> None:
        """The markers travel with the folder to another file system, where its fingerprint changes."""
        private = root / PRIVATE
        marker = {
            "id": self.id,
            "path": str(private.resolve()),
            "folder": fingerprint(root),
            "host": socket.gethostname(),
        }
        _write(private / MARKER, marker)
        if (root / GIT_MARKER).parent.is_dir():
            _write(root / GIT_MARKER, {"id": self.id})


def recognise(root: Path) -> Home:
    """After a clean or a rename, the folder is known by its fingerprint. After a move, its files say what it was.

    A new project's id is worked out from its folder, so that it can find its machines with no file at all.
    A folder that is moved to another disk without `.git`, `.rungway/` and `ledger/` is a new project.
    """
    folder = fingerprint(root)
    root = root.resolve()
    sheltered = Home.of(root.parent.name)
    if root == sheltered.shelter.resolve():
        return sheltered

    index_file = user_state_path("rungway") / "folders" / f"{folder}.json"
    known_id = _id_in(index_file) or _id_from_files(root, folder)
    home = Home.of(known_id or hashlib.sha256(f"{socket.gethostname()} {folder}".encode()).hexdigest()[:8])
    if not known_id and not home.path.exists() and _had_a_project(root):
        log.warning(f"Note: {root} is a new project, and starts at $0. Another one had this path before.")
    with suppress(OSError):  # Without a journal nothing is rented, and that error says why.
        home.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        _write(index_file, {"id": home.id})
        address = {"path": str(root), "folder": folder}
        if home.address() != address:
            _write(home.path / "address.json", address, ADDRESS_FORMAT)
    return home


def vanished() -> list[Home]:
    """Gives the projects whose folder is not where it was last seen, and that may have left a lease or staged data."""
    projects = user_state_path("rungway") / "projects"
    leftovers = [*projects.glob("*/locks/rungway-*.lock"), *projects.glob(f"*/{HASHES}/*")]
    ids = sorted({path.parent.parent.name for path in leftovers})
    return [home for home, address in _addresses_of(ids).items() if address and _has_left(address)]


def _has_left(address: dict[str, Any]) -> bool:
    return bool(fingerprint(Path(address["path"])) != address["folder"])


def _id_from_files(root: Path, folder: str | None) -> str | None:
    """Gives an id that the folder's files name, and that no other folder still has. So a copy gets none."""
    marked_id = _id_in(root / PRIVATE / MARKER)
    # A project has no address here if it is older than the journal, or if another user of this folder began it.
    if marked_id and not Home.of(marked_id).address() and _marker_was_left_here(root, folder, marked_id):
        return marked_id

    def last_seen_here_first(owner: str) -> tuple[bool, str]:
        return Home.of(owner).address().get("path") != str(root), owner

    lease_names = [parts_of(path.stem) for path in root.glob("ledger/leases/*.json")]
    owners = sorted({name.owner for name in lease_names if name}, key=last_seen_here_first)
    for candidate in filter(None, (marked_id, _id_in(root / GIT_MARKER), *owners)):
        address = Home.of(candidate).address()
        if address and (address.get("folder") == folder or _has_left(address)):
            return candidate
    return None


def _marker_was_left_here(root: Path, folder: str | None, marked_id: str) -> bool:
    private = root / PRIVATE
    marker = _read(private / MARKER)
    same_path = marker.get("path") == str(private)
    if marker.get("folder") == folder or (same_path and marker.get("host") == socket.gethostname()):
        return True
    if "folder" in marker:
        return False
    # A marker from before the journal has an inode, and neither a fingerprint nor a host. If only its path agrees,
    # this may be a copy on another host, so the id is taken only when there is a lease to end.
    return marker.get("inode") == private.stat().st_ino or (same_path and _has_unsettled_lease(root, marked_id))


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
    project_id = str(_read(path).get("id"))
    return project_id if PROJECT_ID.fullmatch(project_id) else None


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _write(path: Path, content: dict[str, Any], file_format: Format = MARKER_FORMAT) -> None:
    stamped = file_format.stamped(content)
    if _read(path) != stamped:
        write_text(path, json.dumps(stamped))
