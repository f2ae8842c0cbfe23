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
from rungway.providers.job import Job, one_program
from rungway.providers.link import skew_of, stage, upload
from rungway.providers.machine import watchdog
from rungway.providers.protocol import Launch
from rungway.providers.runpod.catalog import disk_hourly_usd, tier_priced_at
from rungway.providers.runpod.client import UNREACHABLE, Json, RefusedError, base_url
from rungway.providers.runpod.pod import DEAD, Pod, ssh_address
from rungway.providers.staging import FOLDER, DataFolder

MOUNT = "/workspace"
STORE = f"{MOUNT}/rungway"
# The pod is thrown away, so its own Python will do. Nothing may compile on billed time.
INSTALL = '"$python" -m pip install --break-system-packages --no-cache-dir --only-binary :all: {packages}'
# The image points its caches at the volume, where locks can hang.
CACHES = {"HF_HOME": "/root/.cache/huggingface", "PIP_CACHE_DIR": "/root/.cache/pip", "UV_CACHE_DIR": "/root/.cache/uv"}
# RunPod is reported to limit a start command to 4,000 characters, so the watchdog travels in environment variables.
# It is cut into pieces, since no limit on a variable's length is published. The start command takes the pieces out of
# the environment, which the job inherits.
PIECE_PREFIX = "RUNGWAY_PROGRAM_"
PIECE_CHARACTERS = 3000
START_COMMAND = (
    "import base64, os, zlib; "
    f"pieces = [os.environ.pop(name) for name in sorted(os.environ) if name.startswith('{PIECE_PREFIX}')]; "
    "exec(zlib.decompress(base64.b64decode(''.join(pieces))))"
)


def boot(pod: Pod, launch: Launch, volume_id: str | None) -> None:
    """`volume_id` names a volume that exists already: the user's own, one of staged data, or one to be recovered."""
    offer = launch.offer
    _refuse_account_key(pod, launch.job)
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
        launch.warn(f"This pod has no volume. Its results must be downloaded by {launch.deadline:%Y-%m-%d %H:%M} UTC.")
    launch.on_phase(f"booting {offer.gpu} in {offer.datacenter}")
    _check_price(pod, launch, created)
    _wait_until_ready(pod, launch, start_by)
    if not offer.recovers:
        _check_gpus(pod, launch)
    _start_job(pod, launch)


def _refuse_account_key(pod: Pod, job: Job) -> None:
    for name, value in job.secrets.items():
        if pod.client.is_key(value):
            raise AccountError(f"The secret {name} is your RunPod account key, which never goes to a pod.")


def _check_gpus(pod: Pod, launch: Launch) -> None:
    fault = pod.session.call("gpu_fault", pod.settings.cuda_for(launch.job.image), launch.offer.gpu_count)
    if fault:
        raise BadMachineError(f"its GPU is unusable: {fault}")


def _start_job(pod: Pod, launch: Launch) -> None:
    def go_on() -> bool:
        # The watchdog removes a pod that has no job, unless it sees that an upload is under way.
        with suppress(ProviderError):
            pod.session.call("touch", watchdog.CONTACT)
        return launch.go_on()

    def stage_on_pod(folder: DataFolder) -> str:
        storage = pod.store() if pod.notes.volume_id else watchdog.ROOT
        root = f"{storage}/{FOLDER}/{pod.context.owner}"
        return stage(pod.session, root, folder, pod.context.private, replace(launch, go_on=go_on))

    job = launch.job.with_data_at(stage_on_pod)
    if job.packages:
        script = INSTALL.format(packages=shlex.join(job.packages))
        job = job.after_installing(script, f"The image {job.image or pod.settings.image}", torch_range.ANOTHER_IMAGE)
    launch.on_phase("uploading")
    ends_at = launch.deadline.timestamp() - launch.drain_s(pod.now()) + skew_of(pod.session, pod.now)
    files = upload(pod.session, pod.name, job, go_on)
    pod.note(launched=True)
    # The secrets travel over SSH, so that they are not in the pod's settings, which RunPod's API shows.
    pod.session.call("launch", pod.name, ends_at, job.secrets, files)


def _create_volume(pod: Pod, launch: Launch) -> None:
    pod.note(volume_asked=True)
    try:
        name = f"{pod.name} {launch.label}".strip()
        size_gb = pod.settings.volume_gb
        tier = tier_priced_at(launch.offer.storage_hourly_usd, size_gb)
        volume = pod.client.create_volume(name, size_gb, str(launch.offer.datacenter), tier)
    except RefusedError as error:
        pod.note(volume_asked=False)
        if error.status in (UNREACHABLE, 429):
            raise NoCapacityError(str(error)) from None
        launch.warn(f"No volume could be had in {launch.offer.datacenter}. {error}")
    except AccountError:
        raise
    except ProviderError as error:  # The volume may exist, and then `discard` finds it by its name.
        pod.note(volume_unclear_at=pod.now())
        raise NoCapacityError(f"its volume could not be created ({error})") from None
    else:
        pod.note(volume_id=volume["id"])


def _create_pod(pod: Pod, launch: Launch) -> Json:
    request = _pod_request(pod, launch)
    pod.note(create_sent_at=pod.now())
    try:
        created = pod.client.create_pod(request)
    except (NoCapacityError, AccountError):
        pod.note(create_sent_at=None)
        raise
    except ProviderError as error:
        return _look_for_pod(pod, launch, error)
    pod.note(pod_id=created["id"])
    return created


def _pod_request(pod: Pod, launch: Launch) -> Json:
    settings = pod.settings
    offer = launch.offer
    environment = {
        "PUBLIC_KEY": pod.make_key(),
        watchdog.SETTINGS_VARIABLE: json.dumps(_watchdog_orders(pod, launch)),
        **CACHES,
        **_watchdog_in_pieces(),
    }
    request: Json = {
        "name": pod.name,
        "image": launch.job.image or settings.image,
        "cloud": "SECURE",
        # Without `count`, RunPod reports a stock-out.
        "gpu": {"id": offer.gpu, "count": offer.gpu_count, "minCudaVersion": settings.cuda_for(launch.job.image)},
        "dataCenterIds": [offer.datacenter],
        "disk": settings.disk_gb,
        "ports": ["22/tcp"],
        "env": environment,
        # The image's own entrypoint would get the watchdog as its arguments, and might never run it.
        # An image without python3 cannot start the watchdog, so its pod looks like one that never boots.
        "entrypoint": ["python3", "-I", "-c"],
        "cmd": [START_COMMAND],
    }
    if pod.notes.volume_id:
        request["mounts"] = {"network": [{"volumeId": pod.notes.volume_id, "path": MOUNT}]}
    return request


def _watchdog_orders(pod: Pod, launch: Launch) -> watchdog.WatchdogOrders:
    has_volume = bool(pod.notes.volume_id)
    return {
        "lease": pod.name,
        "label": launch.label,
        "api": base_url(),
        "deadline": launch.deadline.timestamp(),
        "start_by": pod.notes.start_by or 0,
        "collect_within_s": pod.settings.collect_within_minutes * 60,
        "margin_s": pod.settings.margin_seconds,
        "store": STORE if has_volume else None,
        "mirror": has_volume and not launch.offer.recovers,
        "start_script": "/start.sh",
        "ssh_address": ("", 22),
    }


def _watchdog_in_pieces() -> dict[str, str]:
    packed = base64.b64encode(zlib.compress(one_program(watchdog).encode(), 9)).decode()
    pieces = {}
    for number, start in enumerate(range(0, len(packed), PIECE_CHARACTERS)):
        pieces[f"{PIECE_PREFIX}{number:02}"] = packed[start : start + PIECE_CHARACTERS]
    return pieces


def _look_for_pod(pod: Pod, launch: Launch, unclear: ProviderError) -> Json:
    """A new pod can be listed late. After the margin we go on without it, and book what it could cost meanwhile.

    If the pod exists after all, it gets no job and removes itself at the boot limit, or the next `reap` ends it.
    """
    boot_s = (pod.notes.start_by or 0) - (pod.notes.create_sent_at or 0) + pod.settings.margin_seconds
    pod.note_if_possible(create_sent_at=pod.now())  # The request may have timed out, so the margin starts afresh.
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
    """A cost of zero is unknown. RunPod does not say whether it includes the disk, so the all-in quote is the limit."""
    cost = Decimal(str(found.get("cost") or 0))
    quoted = launch.offer.hourly_usd
    if quoted < cost <= quoted + launch.offer.tolerance_usd:
        pod.note(hourly_usd=cost)
    elif cost > quoted:
        pod.note(hourly_usd=cost + disk_hourly_usd(pod.settings))
        raise BadMachineError(f"it costs ${cost} an hour, and ${quoted:.4f} was quoted")


def _wait_until_ready(pod: Pod, launch: Launch, start_by: float) -> None:
    """The status RUNNING says nothing. A pod is ready once an SSH command works, and shows that the watchdog runs."""
    reason = "its watchdog never started"
    while pod.now() < start_by and launch.go_on():
        address = None
        try:
            found = pod.poll()
            if found is None:
                raise BadMachineError("the pod vanished while booting")
            if found["status"] in DEAD:
                raise BadMachineError(f"the pod reached {found['status']} while booting")
            _check_price(pod, launch, found)
            address = ssh_address(found)
            if address and pod.session.call("load_environment"):
                return
            reason = "its watchdog never started" if address else "it has no SSH address"
        except (BadMachineError, AccountError):
            raise
        except ProviderError as error:
            reason = str(error)
            if address and _lacks_start_script(address):  # Every other pod of this image would lack it too.
                raise AccountError(
                    f"The image {launch.job.image or pod.settings.image} has no /start.sh that can be run, so nothing "
                    "starts SSH on its pods. Use one of RunPod's images, or build yours on one."
                ) from None
        time.sleep(min(3 * pod.settings.poll_seconds, max(start_by - pod.now(), 0)))
    raise BadMachineError(f"the pod did not boot in time: {reason}")


def _lacks_start_script(address: Json) -> bool:
    """In that case the watchdog says so on the SSH port, in place of a server's greeting."""
    with suppress(OSError), socket.create_connection((address["host"], int(address["port"])), timeout=5) as connection:
        return connection.recv(len(watchdog.NO_START_SCRIPT)) == watchdog.NO_START_SCRIPT
    return False
