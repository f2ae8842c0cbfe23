"""One lease's pod: what we know of it on this side, and how it is found, reached and removed."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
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
    """None again once it is certain that no pod came of it."""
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
    """We were level with the pod up to the moment it was lost, so its volume holds nothing that we lack."""
    doubt_usd: Decimal | None = None
    """The most that a pod can cost which was asked for, and neither refused nor seen."""
    look_for_volume: bool = False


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
        former = context.former and context.former / "runpod" / name
        super().__init__(name, context.notebook, ASSUMED, former and former / "pod.json")
        self.folder = former if former and (former / "key").exists() else context.private / "runpod" / name
        self.context, self.client, self.settings, self.now = context, client, settings, client.clock.time
        self.session = Session(self._destination, "python3", watchdog.ROOT)
        self.level = False
        """Whether all that the job has listed is on this side."""
        self._seen_running_at = self._asked_api_at = 0.0
        self._store: str | None = None
        self._last: Json | None = None

    def make_key(self) -> str:
        """A key pair for this lease alone, which the account's key can make again. Gives the public half."""
        key, encoding = Ed25519PrivateKey.from_private_bytes(self.client.seed_for(self.name)), serialization.Encoding
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        (path := self.folder / "key").touch(mode=0o600)
        path.write_bytes(
            key.private_bytes(encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
        )
        return key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()

    def volume_id(self) -> str | None:
        if self.notes.look_for_volume:
            volumes = self.client.volumes()
            ours = [each for each in volumes if lease_of(each) == self.name]
            for each in (ours or [each for each in volumes if self.settings.volume in (each["id"], each["name"])])[:1]:
                facts = {"volume_id": each["id"], "datacenter": each["dataCenter"], "volume_asked": bool(ours)}
                self.note_if_possible(**facts, look_for_volume=False)
        return self.notes.volume_id

    def look_afresh(self) -> None:
        ended = dict.fromkeys(("pod_id", "gone_at", "deleted_at", "volume_deleted_at", "doubt_usd", "start_by"))
        self.note_if_possible(**ended, create_sent_at=0, key_fingerprint=None, look_for_volume=True)

    def find(self) -> Json | None:
        """The live pod, or None if there certainly is none. A ProviderError while that cannot be told."""
        notes = self.notes
        if notes.create_sent_at is None or notes.gone_at:
            return None
        pod = self.client.pod(notes.pod_id) if notes.pod_id else next(iter(self.client.pods_named(self.name)), None)
        self._asked_api_at = steady.now()
        self._last = pod if pod and pod.get("status") != "TERMINATED" else None
        if self._last:
            exited = self._last.get("status") == "EXITED"
            if notes.pod_id is None or exited != notes.exited:
                self.note_if_possible(pod_id=self._last["id"], exited=exited)
        elif not self.same_account():
            raise AccountError("this is not the RunPod key that rented it, and another account's key sees no pod")
        elif notes.pod_id is None and self.now() < notes.create_sent_at + self.settings.margin_seconds:
            raise ProviderError("RunPod has not said whether it created the pod")
        return self._last

    def poll(self) -> Json | None:
        """Like `find`, but gives the pod as it was last seen while the process has used up its share of the quota."""
        if self._last and not self.client.quota.admits_poll(self._asked_api_at):
            return self._last
        return self.find()

    def machine(self) -> Machine:
        """SSH answers most questions, which keeps many runs at once within the API's quota."""
        if self._last is None or steady.now() - self._asked_api_at > ASK_API_EVERY_S:
            self.find()
        state = "stopped"
        if self._last and self.notes.launched:
            try:
                state = "running" if self.session.call("state", self.name)[0] == "running" else "stopped"
                self._seen_running_at = self.now() if state == "running" else 0.0
            except ProviderError:  # out of touch is not gone: only the API can say that
                state = "running" if (pod := self.poll()) and pod["status"] not in DEAD else "stopped"
                if self._last:  # the job may get ahead of us from here on
                    self.fell_behind()
        if self._last:
            return Machine("running" if state == "running" else "stopped", hourly_usd=self.notes.hourly_usd)
        return self._gone()

    def fell_behind(self) -> None:
        self._seen_running_at = 0.0

    def remove(self) -> None:
        if pod := self.find():
            self._last = None
            self.client.delete_pod(pod["id"])
            self.note_if_possible(deleted_at=self.now())

    def store(self) -> str:
        """Where the volume keeps our folders, as this pod sees it."""
        if self._store is None:
            saved = json.loads(self.session.call("read", ".", watchdog.ENVIRONMENT, 0, 1 << 20))
            self._store = json.loads(saved[watchdog.SETTINGS_VARIABLE])["store"]
        return str(self._store)

    def _gone(self) -> Machine:
        if (notes := self.notes).create_sent_at is None:
            return Machine("absent", extra_usd=notes.doubt_usd)
        self.session.close()
        now = self.now()
        if now - self._seen_running_at < min(60, self.settings.collect_within_minutes * 30) and not notes.gone_at:
            self.note_if_possible(stale_volume=self.level, gone_at=now)
        ended = self.notes.deleted_at or self.notes.gone_at
        if notes.exited:
            ended = min(moment for moment in (ended, notes.gone_at, notes.paid_until, now) if moment)
        if ended is None and not notes.launched and notes.start_by:  # with no job, its watchdog waited no longer
            ended = min(now, notes.start_by + self.settings.collect_within_minutes * 60 + self.settings.margin_seconds)
        return Machine("gone", datetime.fromtimestamp(ended, UTC) if ended else None, notes.hourly_usd)

    def same_account(self) -> bool:
        """A new key of the same account still sees the lease's volume."""
        if self.notes.key_fingerprint in (None, self.client.fingerprint):
            return True
        return any(volume["id"] == self.notes.volume_id for volume in self.client.volumes())

    def _destination(self) -> list[str]:
        direct = ssh_address(self.poll() or {})
        if not direct:
            raise ProviderError("the pod has no SSH address")
        if not (self.folder / "key").is_file() or not (self.folder / "key").stat().st_size:
            with suppress(OSError):
                self.make_key()
        options = {
            "IdentityFile": _quoted(self.folder / "key"),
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
    """As ssh reads a path in an option: it splits at spaces and expands %."""
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
