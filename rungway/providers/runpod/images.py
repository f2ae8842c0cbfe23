"""Checks that an image exists, since RunPod accepts a mistyped one and bills a pod that never starts."""

import os
import re

import httpx

from rungway.providers.errors import AccountError

DOCKER_HUB = "https://registry-1.docker.io"
MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def check_image(image: str) -> str | None:
    """Raises if the registry says that the image is not there. Gives a note if the registry could not say."""
    try:
        response = _ask_registry(_manifest_url(image))
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        return f"The image {image} could not be checked ({type(error).__name__})."
    if response.status_code in (401, 403, 404):
        raise AccountError(f"The image {image} does not exist, or is not public.")
    if not response.is_success:
        return f"The image {image} could not be checked (HTTP {response.status_code})."
    return None


def _manifest_url(image: str) -> str:
    """Reads an image's name as Docker does: [REGISTRY/]REPOSITORY[:TAG][@DIGEST]."""
    name, _, digest = image.partition("@")
    # A colon ahead of the last slash belongs to the registry's port.
    if ":" in name.rpartition("/")[2]:
        repository, _, tag = name.rpartition(":")
    else:
        repository, tag = name, "latest"
    host, _, path = repository.partition("/")
    if path and host != "docker.io" and ("." in host or ":" in host):
        registry = f"https://{host}"
        repository = path
    else:
        registry = os.environ.get("RUNGWAY_DOCKER_HUB", DOCKER_HUB)
        repository = repository.removeprefix("docker.io/")
        if "/" not in repository:
            repository = f"library/{repository}"
    return f"{registry}/v2/{repository}/manifests/{digest or tag}"


def _ask_registry(url: str) -> httpx.Response:
    """Even a public image may need a token, which the registry gives to anyone."""
    with httpx.Client(headers={"Accept": ", ".join(MANIFEST_TYPES)}, timeout=10, follow_redirects=True) as http:
        response = http.head(url)
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', response.headers.get("WWW-Authenticate", "")))
        if response.status_code == 401 and "realm" in challenge:
            realm = challenge.pop("realm")
            granted = http.get(realm, params=challenge).json()
            response = http.head(url, headers={"Authorization": f"Bearer {granted.get('token')}"})
    return response
