"""OpenSSH's own server on loopback, with a client configuration that reaches it as `gpu-box`."""

import getpass
import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support import free_port, wait_for

SSHD = Path("/usr/sbin/sshd")


@contextmanager
def serving_openssh(folder, mark):
    """Yields the path of the client's configuration. Commands get `mark` as STARTED_BY_TEST."""
    if not SSHD.exists():
        pytest.skip("OpenSSH's server is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    folder.mkdir()
    for name in ("host-key", "key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    port = free_port()
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host-key\nAuthorizedKeysFile {folder}/key.pub\n"
        f"PidFile none\nStrictModes no\nUsePAM no\nSetEnv STARTED_BY_TEST={mark} HOME={folder} OMP_NUM_THREADS=1\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host-key.pub').read_text()}")
    (folder / "config").write_text(
        f"Host gpu-box\n HostName 127.0.0.1\n Port {port}\n User {getpass.getuser()}\n IdentityFile {folder}/key\n"
        f" IdentitiesOnly yes\n UserKnownHostsFile {folder}/known_hosts\n"
    )
    with (folder / "log").open("w") as log:  # given a path, a late child would create it again during clean-up
        process = subprocess.Popen([SSHD, "-D", "-e", "-f", folder / "sshd_config"], env={}, stderr=log)

    def listening():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_for(listening, "sshd")
        yield folder / "config"
    finally:
        process.terminate()
        process.wait()
