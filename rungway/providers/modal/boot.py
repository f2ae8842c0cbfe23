"""From an offer to a running job: image, upload, queue. No GPU is billed before the last of them ends."""

import asyncio
import io
import json
import os
import re
import shlex
import sys
import tarfile
import tempfile
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from rungway.providers import torch_range
from rungway.providers.errors import AccountError, BadMachineError, NoCapacityError, ProviderError
from rungway.providers.job import Job, mode_of, one_program
from rungway.providers.machine import layout, sandbox_entry, steady
from rungway.providers.modal.account import billing_refusal, call, spend_limit
from rungway.providers.modal.sandbox import BUILD_LIMIT_S, LABEL, Sandbox, project_tag
from rungway.providers.modal.staging import VolumeStaging
from rungway.providers.protocol import Launch
from rungway.providers.staging import DataFolder, blocks_of, measured, turn_to_stage

T = TypeVar("T")

MOUNT = "/rungway"
DATA_MOUNT = "/rungway-data"
CACHE = "cache"
BUILD_TRIES = 3
# These are the client's words for a build that was shut down or timed out, as opposed to a step of it that failed.
BUILD_INTERRUPTED = re.compile(
    r"Image build for \S+ (terminated due to external shut-down|timed out)|.*Please try again"
)
SHORTEST_TIMEOUT_S = 10
LONGEST_TIMEOUT_S = 86400
# This matches a requirement that names a file or a folder of the project, which a build cannot see.
LOCAL_REQUIREMENT = re.compile(r"^\s*(-[rcef]|--(req|con|edit|find)|[./~]|[^#:\s]*(/|\.whl))|file:|\$\{", re.MULTILINE)


def boot(sandbox: Sandbox, launch: Launch, build_hourly_usd: Decimal) -> None:
    sandbox.begin_notes()
    sandbox.note(workspace=sandbox.account.workspace.name, build_hourly_usd=build_hourly_usd)
    image, job = _describe_image(launch.job, launch.job.image or sandbox.settings.image)
    _build(sandbox, launch, image)
    _upload(sandbox, launch, job.with_data_at(lambda folder: _stage(sandbox, launch, folder)))
    _create(sandbox, launch, image)
    _wait_until_ready(sandbox, launch)


def _describe_image(job: Job, tag: str | None) -> tuple[Any, Job]:
    """Gives the image, and the job less what the image holds. torch has a layer of its own, which all jobs share."""
    import modal

    if tag:
        image = modal.Image.from_registry(tag).entrypoint([])
    else:
        image = modal.Image.debian_slim(python_version=f"{sys.version_info.major}.{sys.version_info.minor}")
        torch_version = version("torch").partition("+")[0]
        image = image.pip_install(f"torch=={torch_version}", "numpy")
    if job.packages and tag:
        # A build that fails does not say why, so over the wrong torch it installs nothing, and the job tells the user.
        install = f'"$python" -m pip install --only-binary :all: {shlex.join(job.packages)}'
        image = image.run_commands(f"python=python3; {torch_range.by_torch(install, 'true')}")
        job = job.after_installing("true", f"The image {tag}", torch_range.ANOTHER_IMAGE)
    elif job.packages:
        image = image.pip_install(*job.packages, extra_options="--only-binary :all:")
    if job.requirements and not LOCAL_REQUIREMENT.search(job.requirements.read_text(errors="replace")):
        return image.pip_install_from_requirements(str(job.requirements)), replace(job, requirements=None)
    return image, job


def _build(sandbox: Sandbox, launch: Launch, image: Any) -> None:
    from modal.exception import ImageBuildError

    launch.on_phase("building the image")
    app = sandbox.account.app
    sandbox.note(build_began_at=sandbox.now())
    give_up_at = steady.now() + BUILD_LIMIT_S
    try:
        # It is tried again on the same offer, since the next may cost more. Modal keeps the finished layers.
        for _ in range(BUILD_TRIES):
            try:
                _while_wanted(image.build.aio(app), launch, give_up_at - steady.now())
                return
            except ProviderError as error:
                failure = error.__cause__
                if not isinstance(failure, ImageBuildError):
                    raise
                if not BUILD_INTERRUPTED.match(str(failure)):  # It would fail on every GPU alike.
                    raise AccountError(f"Modal could not build the image: {failure}") from None
        raise BadMachineError(f"its image's build was interrupted {BUILD_TRIES} times ({failure})")
    finally:
        sandbox.note_if_possible(build_ended_at=sandbox.now())


def _upload(sandbox: Sandbox, launch: Launch, job: Job) -> None:
    """The job is sent as one archive, since a Volume is slow with many small files."""
    launch.on_phase("uploading")
    volume = sandbox.account.volume
    program = one_program(sandbox_entry).encode()

    async def put(path: Path) -> None:
        async with volume.batch_upload.aio(force=True) as batch:
            batch.put_file(path, f"{sandbox.folder}/{sandbox_entry.ARCHIVE}")
            batch.put_file(io.BytesIO(program), f"{sandbox.folder}/{sandbox_entry.PROGRAM}")
            batch.put_file(io.BytesIO(launch.label.encode()), f"{sandbox.folder}/{LABEL}")

    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, sandbox_entry.ARCHIVE)
        _pack(job, archive)
        sandbox.note(stored_bytes=archive.stat().st_size, volume_id=volume.object_id)
        _while_wanted(put(archive), launch, launch.deadline.timestamp() - sandbox.now())


def _stage(sandbox: Sandbox, launch: Launch, folder: DataFolder) -> str:
    def run_upload(upload: Awaitable[None]) -> None:
        _while_wanted(upload, launch, launch.deadline.timestamp() - sandbox.now())

    staging = VolumeStaging(sandbox.account, sandbox.settings, sandbox.context.owner)
    with turn_to_stage(sandbox.context.private, folder.digest, launch.go_on):
        return staging.stage(folder, run_upload, launch.on_phase)


def _pack(job: Job, path: Path) -> None:
    with tarfile.open(path, "w") as archive:
        for name, source in job.contents().items():
            member = tarfile.TarInfo(name)
            member.mode = mode_of(source)
            member.mtime = int(time.time())
            if isinstance(source, Path) and source.is_dir():
                member.type = tarfile.DIRTYPE
                archive.addfile(member)
                continue
            with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
                member.size = file.seek(0, os.SEEK_END)
                file.seek(0)
                archive.addfile(member, file)
    with tarfile.open(path) as archive:
        job.check_sent(lambda name: measured(blocks_of(cast(BinaryIO, archive.extractfile(name)))).sha256)


def _create(sandbox: Sandbox, launch: Launch, image: Any) -> None:
    settings = sandbox.settings
    now = sandbox.now()
    deadline = launch.deadline.timestamp()
    timeout_s = min(int(deadline - now), LONGEST_TIMEOUT_S)
    if timeout_s < SHORTEST_TIMEOUT_S:
        raise BadMachineError("building its image and uploading used up the lease")
    began = steady.now()
    drain_s = launch.drain_s(now)
    queue_s = settings.queue_minutes * 60
    orders: sandbox_entry.SandboxOrders = {
        "deadline": deadline,
        "timeout_s": timeout_s,
        "start_by": min(now + queue_s + settings.boot_limit_minutes * 60, deadline - drain_s),
        "drain_s": drain_s,
        "batch_s": 2 * settings.poll_seconds,
    }
    store = f"{MOUNT}/{sandbox.folder}"
    command = ["python3", "-I", f"{store}/{sandbox_entry.PROGRAM}", store, json.dumps(orders)]
    options = _sandbox_options(sandbox, launch, image, timeout_s)

    launch.on_phase(f"waiting for {launch.offer.gpu} on Modal")
    sandbox.note(create_sent_at=sandbox.now(), timeout_s=timeout_s)
    created = call(_queue_for_gpu(sandbox, launch, command, options, began), queue_s + 120)
    if created:
        sandbox.note(sandbox_id=created.object_id)


def _sandbox_options(sandbox: Sandbox, launch: Launch, image: Any, timeout_s: int) -> dict[str, Any]:
    """Gives the keyword arguments of `modal.Sandbox.create`."""
    import modal

    settings = sandbox.settings
    account = sandbox.account
    volumes = {MOUNT: account.volume}
    if launch.job.data:
        # The staged data's manifest says that its files are whole, so no job may change them.
        volumes[DATA_MOUNT] = account.data_volume.with_mount_options(read_only=True)
    memory_mb = settings.sandbox_memory_gb * 1024
    return {
        "app": account.app,
        "client": account.client,
        "name": sandbox.name,
        "tags": {**project_tag(sandbox.name), "lease": sandbox.name},
        "image": image,
        "gpu": f"{launch.offer.gpu}:{launch.offer.gpu_count}",
        # Each pair is a request and a limit. They are equal, since Modal would bill for any use above the request.
        "cpu": (settings.sandbox_cores, settings.sandbox_cores),
        "memory": (memory_mb, memory_mb),
        "timeout": timeout_s,
        "region": settings.region,
        "volumes": volumes,
        "env": {
            "HF_HUB_CACHE": f"{MOUNT}/{CACHE}",
            "RUNGWAY_MEMORY_GB": str(settings.sandbox_memory_gb),
            layout.STAGED_VARIABLE: DATA_MOUNT,
        },
        "secrets": [modal.Secret.from_dict(dict(launch.job.secrets))] if launch.job.secrets else [],
    }


async def _queue_for_gpu(
    sandbox: Sandbox, launch: Launch, command: list[str], options: dict[str, Any], began: float
) -> Any:
    """Asks for the Sandbox, and returns only once Modal has found a GPU. None means that it was created already.

    Cancelling the request withdraws it from the queue, and teardown confirms that.
    """
    import modal
    from modal import exception

    settings = sandbox.settings
    conflicts = exception.AlreadyExistsError, exception.ConflictError
    refusals = exception.InvalidError, exception.ResourceExhaustedError, exception.PermissionDeniedError
    request = asyncio.ensure_future(modal.Sandbox.create.aio(*command, **options))
    try:
        while not await _is_done_within(request, min(settings.poll_seconds, 1)):
            with suppress(ProviderError):
                await asyncio.to_thread(sandbox.status)  # This notes how long it was queued, which is free of charge.
            is_wanted = await asyncio.to_thread(launch.go_on)
            if not is_wanted or steady.now() - began >= settings.queue_minutes * 60:
                raise NoCapacityError(f"still in the queue after {steady.now() - began:.0f} s")
        return request.result()
    except (*conflicts, *refusals) as error:
        if isinstance(error, conflicts) and not billing_refusal(error):
            return None  # The client's own retry met its first try, or the Sandbox has already ended.
        if await asyncio.to_thread(sandbox.status) is None:
            sandbox.note(create_sent_at=None)
        raise _refusal(error) from None
    finally:
        request.cancel()
        await asyncio.wait([request], timeout=10)


def _refusal(error: Exception) -> ProviderError:
    """A spend limit and a stock-out arrive as the same class."""
    if "insufficient capacity" in str(error).lower():
        return NoCapacityError(str(error))
    return billing_refusal(error) or AccountError(f"Modal refuses: {error}")


def _wait_until_ready(sandbox: Sandbox, launch: Launch) -> None:
    settings = sandbox.settings
    queue_ends_at = (sandbox.notes.create_sent_at or 0) + settings.queue_minutes * 60
    give_up_at = max(sandbox.now(), queue_ends_at) + settings.boot_limit_minutes * 60

    def status_if_known() -> Any:
        try:
            return sandbox.status()
        except AccountError:
            raise
        except ProviderError:
            return None

    while (status := status_if_known()) is None or status.state.value in ("created", "scheduled", "starting"):
        if status and status.state.value == "created" and sandbox.now() >= queue_ends_at:
            raise NoCapacityError(f"still in the queue after {settings.queue_minutes * 60:.0f} s")
        if not launch.go_on() or sandbox.now() >= give_up_at:
            raise BadMachineError("the Sandbox did not start in time")
        time.sleep(min(settings.poll_seconds, 1))
    notes = sandbox.notes
    if notes.reason == "spend_limit":
        raise spend_limit("Modal ended the Sandbox")
    if notes.reason == "scheduling_timeout":
        raise NoCapacityError("Modal gave up finding one")
    if notes.reason == "start_failed" or notes.exit_code == sandbox_entry.TOO_LATE:
        raise BadMachineError(f"the Sandbox did not start ({status.message or notes.reason})")


def _while_wanted(work: Awaitable[T], launch: Launch, limit_s: float) -> T:
    """Runs a long call of Modal's client, and gives it up as soon as the launch is told not to go on."""

    async def watch() -> T:
        task = asyncio.ensure_future(work)
        while not await _is_done_within(task, 0.2):
            # This needs a thread, since `go_on` may have to ask Modal for the time.
            if not await asyncio.to_thread(launch.go_on):
                raise BadMachineError("the launch was cut short")
        return task.result()

    return call(watch(), limit_s)


async def _is_done_within(task: asyncio.Future[Any], seconds: float) -> bool:
    done, _ = await asyncio.wait([task], timeout=seconds)
    return bool(done)
