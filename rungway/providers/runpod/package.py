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
    """Gives None if there is no key, or the package cannot read the file, as when its `default` profile has none."""
    try:
        with _package() as runpod:
            key = runpod.get_credentials(profile)["api_key"]
    except ProviderError:
        return None
    return key if isinstance(key, str) else None


def pods(key: str) -> list[Json]:
    """Lists the account's pods in the shape that REST gives them."""
    with _package() as runpod:
        listed = runpod.get_pods(api_key=key)
        # If any other answer were taken for an empty list, a live pod would look gone.
        if not isinstance(listed, list):
            raise TypeError("its answer has no list of pods")
        return [_as_in_rest(listed_pod) for listed_pod in listed]


def pod(key: str, pod_id: str) -> Json | None:
    """A pod that the list lacks is also asked for by its id, since a new pod can be listed late."""
    for listed_pod in pods(key):
        if listed_pod["id"] == pod_id:
            return listed_pod
    with _package() as runpod:
        found = runpod.get_pod(pod_id, api_key=key)
        return None if found is None else _as_in_rest(found)


def ask_to_terminate(key: str, pod_id: str) -> None:
    """Returning proves nothing: the package takes an HTTP 410, 429 or 500 for a success."""
    with _LOCK, _package() as runpod:
        # This call takes no key of its own.
        users_key = runpod.api_key
        runpod.api_key = key
        try:
            runpod.terminate_pod(pod_id)
        finally:
            runpod.api_key = users_key


@contextmanager
def _package() -> Iterator[Any]:
    try:
        yield _imported()
    except Exception as error:  # It raises its own errors, its HTTP client's, and KeyError for an odd answer.
        raise ProviderError(f"{type(error).__name__}: {error}") from None


def _imported() -> Any:
    """Left alone, the import makes every library in the process log to the terminal, and silences three others."""
    with _LOCK:
        levels = {logger: logger.level for logger in map(logging.getLogger, QUIETED_LOGGERS)}
        # Once the root logger has a handler, the package's `basicConfig` does nothing.
        placeholder = logging.NullHandler()
        logging.root.addHandler(placeholder)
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
    ssh = [port for port in ports if port["privatePort"] == 22 and port["isIpPublic"]]
    environment = {}
    for assignment in pod.get("env") or []:
        name, _, value = assignment.partition("=")
        environment[name] = value
    return {
        "id": pod["id"],
        "name": pod["name"],
        "status": pod["desiredStatus"],
        "cost": pod.get("costPerHr"),
        "env": environment,
        "gpu": {"id": (pod.get("machine") or {}).get("gpuDisplayName"), "count": pod.get("gpuCount")},
        "ssh": {"direct": {"host": ssh[0]["ip"], "port": ssh[0]["publicPort"]} if ssh else None},
    }
