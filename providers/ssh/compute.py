"""Runs jobs on the user's own host. Teardown ends our job and never touches the host."""

import hashlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from providers.link import Link, OwnMachine
from providers.protocol import Launch, Offer, Surroundings
from providers.ssh.session import Session
from providers.ssh.settings import SshSettings

# One venv for each set of pins, made on first use. It sees the system's packages, so an installed torch is reused.
IN_A_VENV = """\
venv="$RUNGWAY_JOB_DIR/../../venv-{key}"
if [ ! -e "$venv/ready" ]; then
    "$python" -m venv --system-site-packages "$venv" &&
    "$venv/bin/python" -m pip install --only-binary :all: {packages} && touch "$venv/ready"
fi && python="$venv/bin/python"\
"""


class SshProvider(OwnMachine):
    name = "ssh"
    poll_s = 0.5

    def __init__(self, settings: SshSettings, surroundings: Surroundings) -> None:
        self._settings = settings
        config = ["-F", str(Path(settings.ssh_config).expanduser())] if settings.ssh_config else []
        port = ["-p", str(settings.port)] if settings.port else []
        destination = [*config, *port, "--", settings.host]
        self._session = Session(lambda: destination, settings.python or "python3", f"{settings.folder}/jobs")

    @property
    def link(self) -> Link:
        return self._session

    def settings(self) -> dict[str, Any]:
        return self._settings.model_dump(mode="json")

    def offers(self) -> list[Offer]:
        """Connects, so that a host that is down is passed over before a lease is written."""
        rate, gpu = self._settings.hourly_rate_usd, self.link.call("gpu")
        return [Offer(rate, gpu, self._settings.host, rented=False, shortest_s=5, boot_limit_s=3600, margin_s=3)]

    def launch(self, launch: Launch) -> None:
        job = launch.job
        if job.packages and self._settings.python is None:
            packages = shlex.join(job.packages)
            key = hashlib.sha256(packages.encode()).hexdigest()[:12]
            job = job.after_installing(IN_A_VENV.format(key=key, packages=packages))
        super().launch(replace(launch, job=job))
