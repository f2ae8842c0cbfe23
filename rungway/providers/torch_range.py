"""The versions of torch that the trainer runs on, and the checks that keep pip from replacing a machine's own.

pip would download gigabytes on billed time, and leave behind a torchvision that is compiled for the old torch.
"""

import re
import shlex

from rungway.providers.errors import AccountError

MAJOR = 2
OLDEST_MINOR = 9
NEWEST_MINOR = 14
SUPPORTED = [f"{MAJOR}.{minor}" for minor in range(OLDEST_MINOR, NEWEST_MINOR + 1)]
# NVIDIA's images have versions such as 2.9.0a0, which come before 2.9.
REQUIREMENT = f"torch>={MAJOR}.{OLDEST_MINOR}.0.dev0,<{MAJOR}.{NEWEST_MINOR + 1}"
ANOTHER_IMAGE = "Choose another compute.image, or remove that key to get the default."

# Only the forms that cannot be misread are here, since the machine itself is asked about any other image.
IN_TAG = (
    re.compile(r"runpod/pytorch:.*-torch(\d)(\d\d?)\d(?!\d)"),  # torch280 is 2.8.0, and torch2130 is 2.13.0
    re.compile(r"(?:runpod|pytorch)/pytorch:(\d)\.(\d+)\.\d+-(?:py3|cuda)"),
    re.compile(r":(?:[^/]*[-_])?(?:py)?torch[-_]?(\d)\.(\d+)[^/]*$"),
)
# Importing torch would take seconds. This prints nothing where there is none.
PRINT_VERSION = 'import importlib.metadata as m; print(*[d.version for d in m.distributions(name="torch")][:1])'


def refusal(machine: str, found: str, advice: str) -> str:
    return f"{machine} has torch {found}, and the trainer needs {SUPPORTED[0]} to {SUPPORTED[-1]}. {advice}"


def check_tag(image: str) -> None:
    """Raises AccountError if the image's name shows a torch that is not supported."""
    for pattern in IN_TAG:
        match = pattern.search(image)
        if match is None:
            continue
        found = f"{match[1]}.{match[2]}"
        if found not in SUPPORTED:
            raise AccountError(refusal(f"The image {image}", found, ANOTHER_IMAGE))


def by_torch(if_usable: str, otherwise: str) -> str:
    """Gives a line of shell that sets `$torch` to the version that `$python` has, and runs one of two commands.

    Having no torch counts as usable.
    """
    usable = "|".join(['""', *(f"{version}.*" for version in SUPPORTED)])
    find_version = f'torch=$("$python" -c {shlex.quote(PRINT_VERSION)})'
    return f'{find_version}; case "$torch" in {usable}) {if_usable};; *) {otherwise};; esac'
