"""A small real SSH server: one authorised key, commands only. Like sshd, it hides its own environment from them.

python sshd.py PORT HOME    # with PUBLIC_KEY set, as RunPod's images expect
"""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import paramiko

KEPT = ("PATH", "STARTED_BY_TEST", "STANDIN_POD")


class Server(paramiko.ServerInterface):
    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        ours = username == "root" and key.get_base64() == os.environ["PUBLIC_KEY"].split()[1]
        return paramiko.AUTH_SUCCESSFUL if ours else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED if kind == "session" else paramiko.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_exec_request(self, channel, command):
        threading.Thread(target=run, args=(channel, command), daemon=True).start()
        return True


def run(channel, command):
    home = sys.argv[2]
    env = {"HOME": home, **{name: os.environ[name] for name in KEPT if name in os.environ}}
    process = subprocess.Popen(command, shell=True, cwd=home, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def feed():
        with suppress(OSError), process.stdin, Path(home, "received").open("a", buffering=1) as received:
            while data := channel.recv(1 << 16):
                print(len(data), file=received)
                process.stdin.write(data)
                process.stdin.flush()

    threading.Thread(target=feed, daemon=True).start()
    limit, sent = Path(home, "drop-after-bytes"), 0
    with suppress(OSError, EOFError):
        channel.sendall(b"Welcome! Login scripts print things.")
        while data := process.stdout.read1(1 << 16):
            sent += len(data)
            if limit.exists() and sent > int(limit.read_text()):
                return channel.get_transport().close()
            channel.sendall(data)
        channel.send_exit_status(process.wait())
    return channel.close()


def main():
    key_file = Path(sys.argv[2], "host-key")
    if not key_file.exists():
        paramiko.ECDSAKey.generate().write_private_key_file(key_file)
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    while True:
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = paramiko.Transport(connection)
        transport.add_server_key(paramiko.ECDSAKey.from_private_key_file(key_file))
        transport.start_server(threading.Event(), Server())


if __name__ == "__main__":
    main()
