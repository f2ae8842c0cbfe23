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
    """Raises if the registry says that it is not there. Gives a note if the registry could not say."""
    name, _, digest = image.partition("@")
    repository, _, tag = name.rpartition(":") if ":" in name.rpartition("/")[2] else (name, "", "latest")
    first, _, rest = repository.partition("/")
    if rest and first != "docker.io" and ("." in first or ":" in first):
        registry, repository = f"https://{first}", rest
    else:
        registry, repository = os.environ.get("RUNGWAY_DOCKER_HUB", DOCKER_HUB), repository.removeprefix("docker.io/")
        repository = repository if "/" in repository else f"library/{repository}"
    url = f"{registry}/v2/{repository}/manifests/{digest or tag}"
    try:
        with httpx.Client(headers={"Accept": ", ".join(MANIFEST_TYPES)}, timeout=10, follow_redirects=True) as http:
            response = http.head(url)
            challenge = dict(re.findall(r'(\w+)="([^"]*)"', response.headers.get("WWW-Authenticate", "")))
            if response.status_code == 401 and "realm" in challenge:
                granted = http.get(challenge.pop("realm"), params=challenge).json()
                response = http.head(url, headers={"Authorization": f"Bearer {granted.get('token')}"})
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        return f"The image {image} could not be checked ({type(error).__name__})."
    if response.status_code in (401, 403, 404):
        raise AccountError(f"The image {image} does not exist, or is not public.")
    return None if response.is_success else f"The image {image} could not be checked (HTTP {response.status_code})."
