"""From an offer to a running job: volume, pod, first SSH, GPU check, upload."""

import base64
import json
import shlex
import socket
import time
import zlib
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

from rungway.ledger.money import cost_of
from rungway.providers import torch_range
from rungway.providers.errors import AccountError, BadMachineError, NoCapacityError, ProviderError
from rungway.providers.job import one_program
from rungway.providers.link import skew_of, stage, upload
from rungway.providers.machine import watchdog
from rungway.providers.protocol import Launch
from rungway.providers.runpod.catalog import disk_hourly_usd, tier_priced_at
from rungway.providers.runpod.client import Json, RefusedError, base_url
from rungway.providers.runpod.pod import Pod, ssh_address
from rungway.providers.staging import FOLDER, DataFolder

MOUNT = "/workspace"
STORE = f"{MOUNT}/rungway"
# The pod is thrown away, so its own Python will do. Nothing may compile on billed time.
INSTALL = '"$python" -m pip install --break-system-packages --no-cache-dir --only-binary :all: {packages}'
# The image points its caches at the volume, where locks can hang.
CACHES = {"HF_HOME": "/root/.cache/huggingface", "PIP_CACHE_DIR": "/root/.cache/pip", "UV_CACHE_DIR": "/root/.cache/uv"}
# RunPod is reported to limit a start command to 4,000 characters. So the watchdog travels in variables, and in pieces,
# since nothing is published about their length. They are taken out of the environment, which the job inherits.
PIECE, PIECE_CHARACTERS = "RUNGWAY_PROGRAM_", 3000
LOADER = (
    "import base64, os, zlib; "
    f"pieces = [os.environ.pop(name) for name in sorted(os.environ) if name.startswith('{PIECE}')]; "
    "exec(zlib.decompress(base64.b64decode(''.join(pieces))))"
)


def boot(pod: Pod, launch: Launch, volume_id: str | None) -> None:
    """`volume_id` is one that exists already: the user's own, one of staged data, or one that a recovery is to read."""
    offer = launch.offer
    if leaked := [name for name, value in launch.job.secrets.items() if pod.client.is_key(value)]:
        raise AccountError(f"The secret {leaked[0]} is your RunPod account key, which never goes to a pod.")
    pod.begin_notes()
    pod.note(paid_until=launch.deadline.timestamp() + offer.margin_s)
    start_by = min(pod.now() + offer.boot_limit_s, launch.deadline.timestamp())
    pod.note(
        key_fingerprint=pod.client.fingerprint, datacenter=offer.datacenter, volume_id=volume_id, start_by=start_by
    )
    if offer.storage_hourly_usd:
        _create_volume(pod, launch)
    created = _create_pod(pod, launch)
    if pod.notes.volume_id is None:
        launch.warn(f"This pod has no volume. Its results must be collected by {launch.deadline:%Y-%m-%d %H:%M} UTC.")
    launch.on_phase(f"booting {offer.gpu} in {offer.datacenter}")
    _check_price(pod, launch, created)
    _wait_until_ready(pod, launch, start_by)
    min_cuda = pod.settings.cuda_for(launch.job.image)
    if not offer.recovers and (fault := pod.session.call("gpu_fault", min_cuda, offer.gpu_count)):
        raise BadMachineError(f"its GPU is unusable: {fault}")

    def go_on() -> bool:
        with suppress(ProviderError):
            pod.session.call("touch", watchdog.CONTACT)
        return launch.go_on()

    def staged(folder: DataFolder) -> str:
        root = f"{pod.store() if pod.notes.volume_id else watchdog.ROOT}/{FOLDER}/{pod.context.owner}"
        return stage(pod.session, root, folder, pod.context.private, replace(launch, go_on=go_on))

    job = launch.job.with_data_at(staged)
    if job.packages:
        script = INSTALL.format(packages=shlex.join(job.packages))
        job = job.after_installing(script, f"The image {job.image or pod.settings.image}", torch_range.ANOTHER_IMAGE)
    launch.on_phase("uploading")
    ends_at = launch.deadline.timestamp() - launch.drain_s(pod.now()) + skew_of(pod.session, pod.now)
    files = upload(pod.session, pod.name, job, go_on)
    pod.note(launched=True)
    pod.session.call("launch", pod.name, ends_at, job.secrets, files)


def _create_volume(pod: Pod, launch: Launch) -> None:
    pod.note(volume_asked=True)
    try:
        name, size_gb = f"{pod.name} {launch.label}".strip(), pod.settings.volume_gb
        tier = tier_priced_at(launch.offer.storage_hourly_usd, size_gb)
        volume = pod.client.create_volume(name, size_gb, str(launch.offer.datacenter), tier)
    except RefusedError as error:
        pod.note(volume_asked=False)
        if error.status in (0, 429):
            raise NoCapacityError(str(error)) from None
        launch.warn(f"No volume could be had in {launch.offer.datacenter}. {error}")
    except AccountError:
        raise
    except ProviderError as error:  # it may exist; `discard` finds it by its name
        pod.note(volume_unclear_at=pod.now())
        raise NoCapacityError(f"its volume could not be created ({error})") from None
    else:
        pod.note(volume_id=volume["id"])


def _create_pod(pod: Pod, launch: Launch) -> Json:
    settings, offer, volume_id = pod.settings, launch.offer, pod.notes.volume_id
    orders = {
        "lease": pod.name,
        "label": launch.label,
        "api": base_url(),
        "deadline": launch.deadline.timestamp(),
        "start_by": (pod.notes.start_by or 0),
        "collect_within_s": settings.collect_within_minutes * 60,
        "margin_s": settings.margin_seconds,
        "store": STORE if volume_id else None,
        "mirror": bool(volume_id and not offer.recovers),
        "start_script": "/start.sh",
        "ssh_address": ["", 22],
    }
    body = {
        "name": pod.name,
        "image": launch.job.image or settings.image,
        "cloud": "SECURE",
        # Without `count`, RunPod reports a stock-out.
        "gpu": {"id": offer.gpu, "count": offer.gpu_count, "minCudaVersion": settings.cuda_for(launch.job.image)},
        "dataCenterIds": [offer.datacenter],
        "disk": settings.disk_gb,
        "ports": ["22/tcp"],
        "env": {"PUBLIC_KEY": pod.make_key(), watchdog.SETTINGS_VARIABLE: json.dumps(orders), **CACHES, **_pieces()},
        # Left to the image, the entrypoint would get the watchdog as its arguments, and might never run it.
        "entrypoint": ["python3", "-I", "-c"],
        "cmd": [LOADER],
        **({"mounts": {"network": [{"volumeId": volume_id, "path": MOUNT}]}} if volume_id else {}),
    }
    pod.note(create_sent_at=pod.now())
    try:
        created = pod.client.create_pod(body)
    except (NoCapacityError, AccountError):
        pod.note(create_sent_at=None)
        raise
    except ProviderError as error:
        return _look_for_it(pod, launch, error)
    pod.note(pod_id=created["id"])
    return created


def _pieces() -> dict[str, str]:
    packed = base64.b64encode(zlib.compress(one_program(watchdog).encode(), 9)).decode()
    starts = range(0, len(packed), PIECE_CHARACTERS)
    return {f"{PIECE}{number:02}": packed[start : start + PIECE_CHARACTERS] for number, start in enumerate(starts)}


def _look_for_it(pod: Pod, launch: Launch, unclear: ProviderError) -> Json:
    """A new pod can be listed late. After the margin we go on without it, and book what it could cost meanwhile."""
    boot_s = (pod.notes.start_by or 0) - (pod.notes.create_sent_at or 0) + pod.settings.margin_seconds
    pod.note_if_possible(create_sent_at=pod.now())  # after a time-out, the margin counts from now
    give_up_at = pod.now() + 2 * pod.settings.margin_seconds
    while pod.now() < give_up_at:
        with suppress(ProviderError):
            if found := pod.find():
                return found
            pod.note(create_sent_at=None, doubt_usd=cost_of(launch.offer.hourly_usd, boot_s))
            break
        time.sleep(pod.settings.poll_seconds)
    raise NoCapacityError(str(unclear))


def _check_price(pod: Pod, launch: Launch, found: Json) -> None:
    """Zero means unknown. Whether `cost` includes the disk is not documented, so the all-in quote is the bar."""
    cost, quoted = Decimal(str(found.get("cost") or 0)), launch.offer.hourly_usd
    if quoted < cost <= quoted + launch.offer.tolerance_usd:
        pod.note(hourly_usd=cost)
    elif cost > quoted:
        pod.note(hourly_usd=cost + disk_hourly_usd(pod.settings))
        raise BadMachineError(f"it costs ${cost} an hour, and ${quoted:.4f} was quoted")


def _wait_until_ready(pod: Pod, launch: Launch, start_by: float) -> None:
    """RUNNING says nothing. Ready means that an SSH command works, and shows that the watchdog is there."""
    reason = "its watchdog never started"
    while pod.now() < start_by and launch.go_on():
        direct = None
        try:
            found = pod.poll()
            if found is None or found["status"] in ("ERROR", "EXITED"):
                raise BadMachineError(f"the pod {'reached ' + found['status'] if found else 'vanished'} while booting")
            _check_price(pod, launch, found)
            if (direct := ssh_address(found)) and pod.session.call("load_environment"):
                return
            reason = "its watchdog never started" if direct else "it has no SSH address"
        except (BadMachineError, AccountError):
            raise
        except ProviderError as error:
            reason = str(error)
            if direct and _lacks_start_script(direct):  # so would every other pod
                raise AccountError(
                    f"The image {launch.job.image or pod.settings.image} has no /start.sh that can be run, so nothing "
                    "starts SSH on its pods. Use one of RunPod's images, or build yours on one."
                ) from None
        time.sleep(min(3 * pod.settings.poll_seconds, max(start_by - pod.now(), 0)))
    raise BadMachineError(f"the pod did not boot in time: {reason}")


def _lacks_start_script(direct: Json) -> bool:
    """If so, the watchdog says it on the SSH port, in place of a server's greeting."""
    with suppress(OSError), socket.create_connection((direct["host"], int(direct["port"])), timeout=5) as connection:
        return connection.recv(len(watchdog.NO_START_SCRIPT)) == watchdog.NO_START_SCRIPT
    return False
