"""Runs jobs on the user's own host. Teardown ends our job and never touches the host."""

import hashlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from rungway.providers.own_machine import OwnMachine
from rungway.providers.protocol import Launch, Offer, Pipe, ProviderContext
from rungway.providers.settings import OwnMachineSettings
from rungway.providers.ssh.session import Session
from rungway.providers.staging import FOLDER
from rungway.settings.about import About

# Each set of pins has one venv, made on first use. It sees the system's packages, so an installed torch is reused.
# Jobs that start together take turns: the lock belongs to the open file, which the subshell keeps open.
IN_A_VENV = """\
venv="$RUNGWAY_JOB_DIR/../../venv-{key}"
("$python" -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)' && if [ ! -e "$venv/ready" ]; then
    "$python" -m venv --system-site-packages "$venv" &&
    "$venv/bin/python" -m pip install --only-binary :all: {packages} && touch "$venv/ready"
fi) 9>> "$venv.lock" && python="$venv/bin/python"\
"""
ANOTHER_PYTHON = "Change its torch, or set compute.python to a Python there that has the trainer's packages."


class SshSettings(OwnMachineSettings, frozen=True):
    provider: Literal["ssh"] = "ssh"
    host: Annotated[
        str, About("Whatever `ssh HOST` reaches without a prompt: a name from ~/.ssh/config, or user@address.")
    ] = Field(pattern=r"^[^\s-]\S*$")
    port: Annotated[int | None, About("Another SSH port.")] = Field(default=None, gt=0, lt=65536)
    ssh_config: Annotated[str | None, About("A file to use instead of ~/.ssh/config.")] = None
    python: Annotated[
        str | None,
        About(
            "A Python on the host that has the trainer's packages, whose torch is not checked. "
            "Unless you set it: a venv that Rungway keeps in `folder`."
        ),
    ] = None
    folder: Annotated[str, About("Where jobs run on the host.")] = "~/.cache/rungway"


class SshProvider(OwnMachine):
    name = "ssh"
    settings: SshSettings
    poll_s = 0.5

    def __init__(self, settings: SshSettings, context: ProviderContext) -> None:
        self.settings = settings
        config = ["-F", str(Path(settings.ssh_config).expanduser())] if settings.ssh_config else []
        port = ["-p", str(settings.port)] if settings.port else []
        destination = [*config, *port, "--", settings.host]
        self._session = Session(lambda: destination, settings.python or "python3", f"{settings.folder}/jobs")
        staging_name = ":".join(str(part) for part in (settings.host, settings.port, settings.folder) if part)
        super().__init__(self._session, context, staging_name, f"{settings.folder}/{FOLDER}/{context.owner}")

    def offers(self) -> list[Offer]:
        """Connects, so that a host that is down is passed over before a lease is written."""
        offer = Offer(
            hourly_usd=self.settings.hourly_rate_usd,
            gpu=self._first_gpu(self.settings.host),
            gpu_count=self.settings.gpus,
            datacenter=self.settings.host,
            rented=False,
            shortest_s=5,
            boot_limit_s=3600,
            margin_s=3,
            disk_bytes=self.link.call("free_bytes"),
        )
        return [offer]

    def open_terminal(self, name: str) -> Pipe:
        return self._session.open_terminal(name)

    def launch(self, launch: Launch) -> None:
        job = launch.job
        if job.packages and self.settings.python is None:
            packages = shlex.join(job.packages)
            key = hashlib.sha256(packages.encode()).hexdigest()[:12]
            script = IN_A_VENV.format(key=key, packages=packages)
            job = job.after_installing(script, f"The host {self.settings.host}", ANOTHER_PYTHON)
        super().launch(replace(launch, job=job))
