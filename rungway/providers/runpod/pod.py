"""One lease's pod: what the controller knows of it, and how it is found, reached and removed."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from pydantic import BaseModel

from rungway.providers.errors import AccountError, ProviderError
from rungway.providers.machine import steady, watchdog
from rungway.providers.notes import NoteKeeper
from rungway.providers.protocol import Machine, ProviderContext
from rungway.providers.runpod.client import Client, Json
from rungway.providers.runpod.settings import RunPodSettings
from rungway.providers.ssh.session import Session

ASK_API_EVERY_S = 60
DEAD = ("EXITED", "ERROR")


class PodNotes(BaseModel):
    key_fingerprint: str | None = None
    datacenter: str | None = None
    volume_asked: bool = False
    volume_id: str | None = None
    create_sent_at: float | None = None
    """It is set back to None once it is certain that the request created no pod."""
    pod_id: str | None = None
    hourly_usd: Decimal | None = None
    start_by: float | None = None
    paid_until: float | None = None
    volume_unclear_at: float | None = None
    exited: bool = False
    """It was found stopped, which ends its billing, at a time that RunPod does not tell."""
    launched: bool = False
    gone_at: float | None = None
    deleted_at: float | None = None
    volume_deleted_at: float | None = None
    stale_volume: bool = False
    """We had downloaded everything up to the moment the pod was lost, so its volume holds nothing that we lack."""
    doubt_usd: Decimal | None = None
    """The most that a pod can cost which was asked for, and neither refused nor seen."""
    look_for_volume: bool = False
    """The note of the pod's volume may be lost, so the volume has to be found by its name."""


ASSUMED = PodNotes(create_sent_at=0, launched=True, look_for_volume=True)


def lease_of(volume: Json) -> str:
    """Our volumes are named after their lease, and then its label."""
    return str(volume["name"]).partition(" ")[0]


def ssh_address(pod: Json) -> Json | None:
    """A live pod has been seen with no `ssh.direct`, while its list of ports had the address."""
    direct: Json | None = (pod.get("ssh") or {}).get("direct")
    if direct:
        return direct
    for port in (pod.get("runtime") or {}).get("ports") or []:
        if port.get("private") == 22 and port.get("type") != "http" and port.get("ip") and port.get("public"):
            return {"host": port["ip"], "port": port["public"]}
    return None


class Pod(NoteKeeper[PodNotes]):
    def __init__(self, name: str, context: ProviderContext, client: Client, settings: RunPodSettings) -> None:
        former_folder = context.former / "runpod" / name if context.former else None
        super().__init__(name, context.notebook, ASSUMED, former_folder / "pod.json" if former_folder else None)
        self.folder = context.private / "runpod" / name
        if former_folder and (former_folder / "key").exists():
            self.folder = former_folder
        self.context = context
        self.client = client
        self.settings = settings
        self.now = client.clock.time
        self.session = Session(self._destination, "python3", watchdog.ROOT)
        self.is_caught_up = False
        """Whether the controller has downloaded all that the job has listed."""
        self._seen_running_at = 0.0
        self._asked_api_at = 0.0
        self._store: str | None = None
        self._last_seen: Json | None = None

    def make_key(self) -> str:
        """Writes an SSH key for this lease alone, and gives its public half. The account's key can make it again."""
        key = Ed25519PrivateKey.from_private_bytes(self.client.seed_for(self.name))
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        path = self.folder / "key"
        path.touch(mode=0o600)
        path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()

    def volume_id(self) -> str | None:
        if self.notes.look_for_volume:
            self._look_for_volume()
        return self.notes.volume_id

    def _look_for_volume(self) -> None:
        """Takes the volume that is named after the lease, or else the user's own that the settings name."""
        volumes = self.client.volumes()
        ours = [volume for volume in volumes if lease_of(volume) == self.name]
        matches = ours or [volume for volume in volumes if self.settings.volume in (volume["id"], volume["name"])]
        if matches:
            volume = matches[0]
            self.note_if_possible(
                volume_id=volume["id"], datacenter=volume["dataCenter"], volume_asked=bool(ours), look_for_volume=False
            )

    def look_afresh(self) -> None:
        ended = dict.fromkeys(("pod_id", "gone_at", "deleted_at", "volume_deleted_at", "doubt_usd", "start_by"))
        self.note_if_possible(**ended, create_sent_at=0, key_fingerprint=None, look_for_volume=True)

    def find(self) -> Json | None:
        """Gives the live pod, or None if there certainly is none. Raises ProviderError while that cannot be told."""
        notes = self.notes
        if notes.create_sent_at is None or notes.gone_at:
            return None
        pod = self._ask_api()
        self._asked_api_at = steady.now()
        if pod and pod.get("status") != "TERMINATED":
            self._last_seen = pod
            exited = pod.get("status") == "EXITED"
            if notes.pod_id is None or exited != notes.exited:
                self.note_if_possible(pod_id=pod["id"], exited=exited)
            return pod
        self._last_seen = None
        if not self.same_account():
            raise AccountError("this is not the RunPod key that rented it, and another account's key sees no pod")
        if notes.pod_id is None and self.now() < notes.create_sent_at + self.settings.margin_seconds:
            raise ProviderError("RunPod has not said whether it created the pod")
        return None

    def _ask_api(self) -> Json | None:
        if self.notes.pod_id:
            return self.client.pod(self.notes.pod_id)
        named = self.client.pods_named(self.name)
        return named[0] if named else None

    def poll(self) -> Json | None:
        """Like `find`, but gives the pod as it was last seen while the process has used up its share of the quota."""
        if self._last_seen and not self.client.quota.admits_poll(self._asked_api_at):
            return self._last_seen
        return self.find()

    def machine(self) -> Machine:
        """SSH answers most questions, which keeps many runs at once within the API's quota."""
        if self._last_seen is None or steady.now() - self._asked_api_at > ASK_API_EVERY_S:
            self.find()
        is_running = False
        if self._last_seen and self.notes.launched:
            is_running = self._job_is_running()
        # Asking after the job may have shown that the pod is gone.
        if not self._last_seen:
            return self._gone()
        return Machine("running" if is_running else "stopped", hourly_usd=self.notes.hourly_usd)

    def _job_is_running(self) -> bool:
        try:
            state, _ = self.session.call("state", self.name)
            is_running = bool(state == "running")
            self._seen_running_at = self.now() if is_running else 0.0
        except ProviderError:
            # A pod that is out of touch may still be there, and only the API can tell.
            pod = self.poll()
            is_running = pod is not None and pod["status"] not in DEAD
            if self._last_seen:
                self.fell_behind()
        return is_running

    def fell_behind(self) -> None:
        """Learns that the job may write results that we do not see, so its volume must not be taken as stale."""
        self._seen_running_at = 0.0

    def remove(self) -> None:
        if pod := self.find():
            self._last_seen = None
            self.client.delete_pod(pod["id"])
            self.note_if_possible(deleted_at=self.now())

    def store(self) -> str:
        """Gives the path at which this pod sees our folders on its volume."""
        if self._store is None:
            saved = json.loads(self.session.call("read", ".", watchdog.ENVIRONMENT, 0, 1 << 20))
            self._store = json.loads(saved[watchdog.SETTINGS_VARIABLE])["store"]
        return str(self._store)

    def _gone(self) -> Machine:
        notes = self.notes
        if notes.create_sent_at is None:
            return Machine("absent", extra_usd=notes.doubt_usd)
        self.session.close()
        now = self.now()
        collect_within_s = self.settings.collect_within_minutes * 60
        # In so short a time the watchdog cannot have ended a finished job's pod, so the pod was lost in mid-job.
        was_just_running = now - self._seen_running_at < min(60, collect_within_s / 2)
        if was_just_running and not notes.gone_at:
            self.note_if_possible(stale_volume=self.is_caught_up, gone_at=now)
        ended_at = self.notes.deleted_at or self.notes.gone_at
        if notes.exited:
            ended_at = min(moment for moment in (ended_at, notes.gone_at, notes.paid_until, now) if moment)
        if ended_at is None and not notes.launched and notes.start_by:
            # The pod never got a job, and its watchdog waits for one no longer than this.
            ended_at = min(now, notes.start_by + collect_within_s + self.settings.margin_seconds)
        gone_at = datetime.fromtimestamp(ended_at, UTC) if ended_at else None
        return Machine("gone", gone_at, notes.hourly_usd)

    def same_account(self) -> bool:
        """Says whether our key is of the account that rented the pod. A new key of it still sees the lease's volume."""
        if self.notes.key_fingerprint in (None, self.client.fingerprint):
            return True
        return any(volume["id"] == self.notes.volume_id for volume in self.client.volumes())

    def _destination(self) -> list[str]:
        direct = ssh_address(self.poll() or {})
        if not direct:
            raise ProviderError("the pod has no SSH address")
        key_file = self.folder / "key"
        if not key_file.is_file() or key_file.stat().st_size == 0:
            with suppress(OSError):
                self.make_key()
        options = {
            "IdentityFile": _quoted(key_file),
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            # A pod makes its host key at boot, so the first one seen is trusted, for this lease only and on any port.
            "UserKnownHostsFile": _quoted(self.folder / "known_hosts"),
            "GlobalKnownHostsFile": "/dev/null",
            "HostKeyAlias": self.name,
            "StrictHostKeyChecking": "accept-new",
            "Port": int(direct["port"]),
            "User": direct.get("username") or "root",
        }
        return ["-F", "/dev/null", *(f"-o{name}={value}" for name, value in options.items()), "--", direct["host"]]


def _quoted(path: Path) -> str:
    """Quotes a path for an option of ssh, which splits at spaces and expands %."""
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
