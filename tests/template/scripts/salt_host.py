"""A host for the Salt scripts. Its PATH has only stand-ins, so a script can reach no real Salt and no real systemd."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from fleetmend.systems.remote.ssm import script_failed
from fleetmend.systems.salt import MASTER_SCRIPT, MINION_SCRIPT, Master

PROGRAMS = ("cat", "date", "dd", "find", "flock", "ln", "mkdir", "mv", "readlink", "rm", "sed", "wc")
_WRAPPER = """#!/bin/sh
{program} "$@"
status=$?
echo "${{0##*/}}" >>"$HOST/commands"
if [ "${{0##*/}}" = "$CRASH_AFTER" ]; then
  seen=0
  while read -r name; do [ "$name" != "$CRASH_AFTER" ] || seen=$((seen + 1)); done <"$HOST/commands"
  [ "$seen" != "$CRASH_AT_CALL" ] || kill -KILL 0
fi
exit $status
"""
"""The script has a process group of its own, so `kill 0` ends it and its children, and nothing else."""

_SYSTEMCTL = """#!/bin/sh
[ ! -e "$HOST/systemd is broken" ] || {{ echo "Failed to connect to bus" >&2; exit 1; }}
{sleep} "$RESTART_TAKES"
echo "$*" >>"$HOST/restarts"
"""

_SALT = """
import hashlib, os, sys, types

HOST, VERSION = os.environ["HOST"], os.environ.get("SALT_VERSION", "3000")


class Key:
    def __init__(self, opts):
        pass

    def list_keys(self):
        return {folder: os.listdir(os.path.join(HOST, folder)) for folder in ("minions", "minions_denied")}

    def delete_key(self, match_dict):
        for folder, names in match_dict.items():
            for name in names:
                os.remove(os.path.join(HOST, folder, name))
        with open(os.path.join(HOST, "rotations"), "a") as file:
            file.write("one\\n")


def pem_finger(path, sum_type):
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def master_config(path):
    port = os.environ["MASTER_PORT"]
    return dict(pki_dir=HOST, cachedir=HOST, hash_type="sha256", interface="127.0.0.1", ret_port=port)


for name, names in dict(
    client={},
    config=dict(master_config=master_config),
    exceptions=dict(SaltException=type("SaltException", (Exception,), {})),
    key=dict(Key=Key),
    utils=dict(pem_finger=pem_finger),
    version=dict(__version__=VERSION, __version_info__=tuple(map(int, VERSION.split(".")))),
).items():
    globals()[name] = sys.modules["salt." + name] = types.ModuleType(name)
    vars(globals()[name]).update(names)
"""
"""As much of Salt as it takes to list and delete keys. Pings are tested on a real master."""


def _public_key(seed):
    return f"-----BEGIN PUBLIC KEY-----\n{seed.encode().hex().ljust(64, '0')}\n-----END PUBLIC KEY-----\n"


class SaltHost:
    """A master and a minion in one directory."""

    def __init__(self, directory: Path, port, python=sys.executable):
        self.directory, self.home, self.bin = directory, directory / "home", directory / "bin"
        self.keys, self.denied = directory / "minions", directory / "minions_denied"
        for folder in (self.bin, self.keys, self.denied, directory / "master.d", directory / "stand-ins"):
            folder.mkdir(parents=True)
        (directory / "salt.py").write_text(_SALT)
        for name in PROGRAMS:
            assert shutil.which(name), f"these tests need `{name}`"
            self.install(name, _WRAPPER.format(program=shutil.which(name)))
        self.install("../stand-ins/systemctl", _SYSTEMCTL.format(sleep=shutil.which("sleep")))
        self.install("systemctl", _WRAPPER.format(program=directory / "stand-ins/systemctl"))
        self.install("python", _WRAPPER.format(program=f"{python} -S -B"))
        self.install("salt", f"#!{self.bin}/python\n")
        self.env = {
            "PATH": str(self.bin),
            "PYTHONPATH": str(directory),
            "FLEETMEND_HOME": str(self.home),
            "HOST": str(directory),
            "MASTER_PORT": str(port),
            "RESTART_TAKES": "0",
        }

    def install(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def accept(self, *names):
        for name in names:
            (self.keys / name).write_text(_public_key(name))

    def deny(self, name, key="another"):
        """The `key` of an accepted minion is its name."""
        (self.denied / name).write_text(_public_key(key))

    def accepted(self):
        return {path.name for path in self.keys.iterdir()}

    def lines(self, log):
        """Of `commands`, `restarts` or `rotations`."""
        path = self.directory / log
        return path.read_text().splitlines() if path.exists() else []

    def crash_points(self):
        """Each command of the last delivery, as its name and the number of its call."""
        commands = self.lines("commands")
        return [(name, commands[: place + 1].count(name)) for place, name in enumerate(commands)]

    def start(self, script, parameters, *, late=False, crash=("", 0), room=None):
        """`room` is how many blocks of 512 bytes a file may take."""
        (self.directory / "commands").unlink(missing_ok=True)
        text = script.text({"Deadline": int(time.time()) + (-1 if late else 600)} | parameters)
        limit = "" if room is None else f"trap '' XFSZ; ulimit -f {room}\n"
        return subprocess.Popen(
            ["/bin/sh", "-c", limit + text],
            env=self.env | {"CRASH_AFTER": crash[0], "CRASH_AT_CALL": str(crash[1])},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def restart(self, marker="first", **faults):
        finished(self.start(MINION_SCRIPT, {"Marker": marker}, **faults))

    def deliver(self, parameters, **faults):
        return finished(self.start(MASTER_SCRIPT, dict(parameters), **faults))

    def master(self, run=None, **faults):
        return Master(run or (lambda parameters: self.deliver(parameters, **faults)), str(self.directory))


def finished(process):
    """The script's output, or the error that SSM's caller would get."""
    output, errors = process.communicate(timeout=60)
    if process.returncode:
        raise script_failed("the host", errors)
    return output
