"""OpenSSH's real server on each of a lab's hosts, unprivileged, and a client's config that reaches them by name."""

import os
import socket
import subprocess

from lab.process import UNPRIVILEGED, USER, hand_over, until
from lab.programs import program

PORT = 2222
_SUDO = """#!/bin/sh
[ "$1" = -n ] || exit 99
[ ! -e "$HOME/sudo-needs-a-password" ] || { echo "sudo: a password is required" >&2 && exit 1; }
shift
echo "$1" >>"$HOME/sudo.log"
unset SSH_CONNECTION
exec "$@"
"""
"""A stand-in, since nothing in the lab is root. It notes each command in the host's `sudo.log`."""


class SshServers:
    """A login lands in the host's directory, with the environment that the lab's SSM gives a script."""

    def __init__(self, lab):
        self.lab = lab
        self.directory = lab.directory / "ssh"
        self.directory.mkdir()
        self.config_file, self.known_hosts = self.directory / "config", self.directory / "known_hosts"
        self._key = _new_key(self.directory / "id")
        (lab.ssm.bin / "sudo").write_text(_SUDO)
        (lab.ssm.bin / "sudo").chmod(0o755)
        self.names = {}
        """What the client's config calls each host."""
        os.environ["PATH"] += f":{program('sshd').parent}"  # For a machine that has no ssh client of its own.

    def settings(self, *hosts, **changes):
        """The config's `ssh` section."""
        return {"hosts": [self.names[host] for host in hosts], "config_file": str(self.config_file)} | changes

    def serve(self, host, name):
        """Starts the host's server as its process `sshd`. Set `host.environment` before."""
        folder, prefix = host.folder("sshd"), program("sshd").parent.parent
        host_key = _new_key(folder / "host_key")
        (folder / "authorized_keys").write_text(self._key)
        # The system gives `nobody` no shell and no home, so the server gets a user database of its own.
        uid, gid = UNPRIVILEGED.get("user", os.getuid()), UNPRIVILEGED.get("group", os.getgid())
        (folder / "passwd").write_text(f"{USER}:*:{uid}:{gid}::{host.directory}:/bin/sh\n")
        (folder / "group").write_text(f"{USER}:*:{gid}:\n")
        variables = " ".join(f'"{key}={value}"' for key, value in self.lab.ssm.environment(host).items())
        (folder / "config").write_text(
            f"ListenAddress {host.address}:{PORT}\nHostKey {folder}/host_key\nPidFile none\nStrictModes no\n"
            f"AuthorizedKeysFile {folder}/authorized_keys\nPasswordAuthentication yes\nPerSourcePenalties no\n"
            f"SetEnv {variables}\n"
            "KexAlgorithms curve25519-sha256\n"  # Some clients' default takes 0.1 s of CPU for each connection.
        )
        hand_over(folder)
        users = {"NSS_WRAPPER_PASSWD": str(folder / "passwd"), "NSS_WRAPPER_GROUP": str(folder / "group")}
        command = [program("sshd"), "-D", "-e", "-f", folder / "config"]
        host.run("sshd", command, users | {"LD_PRELOAD": str(prefix / "lib/libnss_wrapper.so")})
        self.names[host] = name
        with self.known_hosts.open("a") as file:
            file.write(f"[{host.address}]:{PORT} {host_key}")
        with self.config_file.open("a") as file:
            file.write(
                f"Host {name}\n  HostName {host.address}\n  Port {PORT}\n  User {USER}\n  IdentitiesOnly yes\n"
                f"  IdentityFile {self.directory}/id\n  IdentityAgent none\n  UserKnownHostsFile {self.known_hosts}\n"
            )
        self.await_start(host)

    def await_start(self, host):
        until(lambda: socket.create_connection((host.address, PORT), 1).close() or True, "sshd to listen")


def _new_key(path):
    """Returns the public half."""
    keygen = program("sshd").with_name("ssh-keygen")
    subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()
