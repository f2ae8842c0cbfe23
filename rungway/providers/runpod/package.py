"""RunPod's own `runpod` package: the credentials that it saves, and its GraphQL calls for when REST fails.

It is imported here only, and on first use, since that takes seconds. It reads RUNPOD_API_BASE_URL for each call, as our
client does, and gives each call 30 seconds.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rungway.providers.errors import ProviderError

Json = dict[str, Any]

QUIETED_LOGGERS = ("urllib3", "paramiko", "uvicorn")
# Both the import and `terminate_pod` go through state that the whole process shares.
_LOCK = threading.RLock()


def saved_key(profile: str) -> str | None:
    """None also where the package cannot read the file, as when its `default` profile has no key."""
    try:
        with _package() as runpod:
            key = runpod.get_credentials(profile)["api_key"]
    except ProviderError:
        return None
    return key if isinstance(key, str) else None


def pods(key: str) -> list[Json]:
    """Gives them in the shape that REST does."""
    with _package() as runpod:
        listed = runpod.get_pods(api_key=key)
        if not isinstance(listed, list):  # taken for an empty list, it would make a live pod look gone
            raise TypeError("its answer has no list of pods")
        return [_as_in_rest(each) for each in listed]


def pod(key: str, pod_id: str) -> Json | None:
    """None only if the list lacks it and it is not found by its id either, since a new pod can be listed late."""
    if listed := [each for each in pods(key) if each["id"] == pod_id]:
        return listed[0]
    with _package() as runpod:
        found = runpod.get_pod(pod_id, api_key=key)
        return None if found is None else _as_in_rest(found)


def ask_to_terminate(key: str, pod_id: str) -> None:
    """Returning proves nothing: the package takes an HTTP 410, 429 or 500 for a success."""
    with _LOCK, _package() as runpod:
        users_key, runpod.api_key = runpod.api_key, key  # this call takes no key of its own
        try:
            runpod.terminate_pod(pod_id)
        finally:
            runpod.api_key = users_key


@contextmanager
def _package() -> Iterator[Any]:
    try:
        yield _imported()
    except Exception as error:  # its own, its HTTP client's, and a KeyError for any answer that it does not expect
        raise ProviderError(f"{type(error).__name__}: {error}") from None


def _imported() -> Any:
    """Left alone, the import makes every library in the process log to the terminal, and silences three others."""
    with _LOCK:
        levels = {logger: logger.level for logger in map(logging.getLogger, QUIETED_LOGGERS)}
        logging.root.addHandler(placeholder := logging.NullHandler())  # with a handler, `basicConfig` does nothing
        try:
            import runpod  # type: ignore[import-untyped]
        finally:
            logging.root.removeHandler(placeholder)
            for logger, level in levels.items():
                logger.setLevel(level)
        return runpod


def _as_in_rest(pod: Json) -> Json:
    """GraphQL tells no datacenter, and gives the GPU's display name in place of its id."""
    ports = (pod.get("runtime") or {}).get("ports") or []
    ssh = [each for each in ports if each["privatePort"] == 22 and each["isIpPublic"]]
    return {
        "id": pod["id"],
        "name": pod["name"],
        "status": pod["desiredStatus"],
        "cost": pod.get("costPerHr"),
        "env": dict(each.partition("=")[::2] for each in pod.get("env") or []),
        "gpu": {"id": (pod.get("machine") or {}).get("gpuDisplayName"), "count": pod.get("gpuCount")},
        "ssh": {"direct": {"host": ssh[0]["ip"], "port": ssh[0]["publicPort"]} if ssh else None},
    }
