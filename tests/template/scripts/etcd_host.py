"""A host with etcd's files and no etcd. The real adapter sends it the real script, and its commands can be broken."""

import re
import shutil
import subprocess
import time
from functools import cache

import trustme

from fleetmend.core.config import EtcdCluster
from fleetmend.core.hosts import Instance
from fleetmend.systems.etcd import ChangeCommand, Etcd, Install, Restart
from fleetmend.systems.remote.ssm import ScriptExited, script_failed
from lab.aws.ssm import FULL_DISK
from lab.aws.template import Template
from lab.process import PATH, UNPRIVILEGED, USER, hand_over
from lab.programs import program
from tests.compat import released

ROLL = "0123456789abcdef"
OLD, NEW = trustme.CA(), trustme.CA()
PARTS = ("cert", "key", "ca")
_SOURCE = {"cert": "certs/node.pem", "key": "private_keys/node.pem", "ca": "certs/ca.pem"}

_WRITERS = ("cp", "mv", "rm", "mkdir", "touch", "sync", "systemctl")
_COUNTED = """#!/bin/sh
# Runs the real command, unless its turn has come to go wrong. Those that change nothing get no turn.
name=${0##*/}
case "$FAULT $name $1" in *" show" | *" is-active" | "crash sync "*) exec "$HOST/real/$name" "$@" ;; esac
read -r count <"$HOST/count"
echo $((count + 1)) >"$HOST/count"
[ $((count + 1)) = "$TURN" ] || exec "$HOST/real/$name" "$@"
case $FAULT in
crash) "$HOST/real/$name" "$@"; kill -KILL "-$SCRIPT_GROUP" ;;
error)
  if [ "$name" = cp ]; then "$HOST/real/cp" "$@"; for last; do :; done; truncate --size 100 "$last"; fi
  echo "$name: No space left on device" >&2; exit 1 ;;
esac
"""
_SYSTEMCTL = """#!/bin/sh
case $1 in
show) if [ -s "$HOST/restarts" ]; then echo "MainPID=$NEXT_PID"; else echo "MainPID=$FIRST_PID"; fi ;;
restart) echo "$3" >>"$HOST/restarts" ;;
esac
"""


@cache
def issued(authority, serial=1):
    """The content of each file. Another `serial` is another certificate and key."""
    leaf = authority.issue_cert("etcd.internal")
    pems = (leaf.cert_chain_pems[0], leaf.private_key_pem, authority.cert_pem)
    return {part: pem.bytes() for part, pem in zip(PARTS, pems, strict=True)}


@cache
def _document():
    return Template({"Etcd": "true"}).resources["EtcdDocument"]["Content"]


class Host:
    """It starts with the old CA's files live, and the new CA's in Puppet's directory."""

    def __init__(self, directory, port, pids):
        self.directory, self.port, self._pids = directory, port, pids
        self.instance = Instance("i-1", "running", "127.0.0.1")
        self.voter = Instance("i-2", "running", "127.0.0.2")
        self.paths = {part: directory / "tls" / part for part in PARTS}
        self.work = directory / "home/etcd" / ROLL
        self.full_disk = self.runs_the_release = False
        self.delay = 0
        """Seconds that a command has waited in SSM."""
        self.shell = ["sh"]
        self._fault = {}
        for folder in ("real", "counted"):
            (directory / folder).mkdir()
        for name in _WRITERS:
            self._write(f"counted/{name}", _COUNTED.encode(), 0o755)
        for name in ("curl", "openssl"):
            (directory / "real" / name).symlink_to(program(name))
        for name in _WRITERS[:-1]:
            (directory / "real" / name).symlink_to(shutil.which(name, path=PATH))
        self.stand_in("systemctl", _SYSTEMCTL)
        self.stand_in("sleep", "#!/bin/sh\n")
        self.put_live(**issued(OLD))
        self.put_source(**issued(NEW))
        self.configure()

    def configure(self, **settings):
        files = {part: str(path) for part, path in self.paths.items()}
        usual = {"files": files, "user": USER, "puppet": str(self.directory / "puppet")}
        ports = {"client_port": self.port, "peer_port": self.port}
        self.etcd = Etcd(EtcdCluster(**usual | ports | settings), self)

    def _write(self, path, content, mode=0o640):
        file = self.directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(mode)

    def stand_in(self, name, script):
        (self.directory / "real" / name).unlink(missing_ok=True)
        self._write(f"real/{name}", script.encode(), 0o755)

    def put_live(self, **contents):
        for part, content in contents.items():
            self._write(f"tls/{part}", content)

    def put_source(self, **contents):
        for part, content in contents.items():
            self._write(f"puppet/{_SOURCE[part]}", content)

    @property
    def live(self):
        return {part: path.read_bytes() for part, path in self.paths.items()}

    @property
    def restarts(self):
        log = self.directory / "restarts"
        return log.read_text().split() if log.exists() else []

    def inspect(self, roll=ROLL, **options):
        (member,) = self.etcd.inspect([self.instance], roll, **options)
        return member

    def planned(self, install=Install.ALL, *, restart=False, marker="1", epoch=0, voters=()):
        """A change for the host as it is now."""
        member = self.inspect()
        return ChangeCommand(
            marker=marker,
            epoch=epoch,
            digest=member.digest,
            staged_digest=member.staged_digest,
            install=install,
            restart=Restart(if_healthy=voters) if restart else None,
        )

    def change(self, change):
        self.etcd.change(self.instance, ROLL, change)

    def install(self, install=Install.ALL, **options):
        self.change(self.planned(install, **options))

    def restore(self, epoch=0):
        return self.etcd.restore(self.instance, ROLL, epoch=epoch)

    def restage(self, digest):
        self.etcd.restage(self.instance, ROLL, source_digest=digest)

    def restart_dependant(self):
        return self.etcd.restart_dependant(self.instance, ROLL, unit="api", marker="d")

    def clean_up(self):
        self.etcd.clean_up(self.instance, ROLL)

    def each_fault(self, fault, send):
        """Sends a command once for each writing command in it, from the same state, and breaks that one.

        A `crash` kills the script after the command; an `error` makes it fail, a copy half-way. Yields what was raised.
        """
        saved = self.directory / "saved"
        for folder in ("tls", "home"):
            shutil.copytree(self.directory / folder, saved / folder)
        for turn in range(1, 1000):
            self._write("count", b"0\n")
            self._fault, raised = {"FAULT": fault, "TURN": str(turn)}, None
            try:
                send()
            except Exception as error:
                raised = error
            self._fault = {}
            if int((self.directory / "count").read_text()) < turn:
                assert turn > 3, "the script's commands were not counted"
                assert raised is None
                return
            yield raised
            (self.directory / "restarts").unlink(missing_ok=True)
            for folder in ("tls", "home"):
                shutil.rmtree(self.directory / folder)
                shutil.copytree(saved / folder, self.directory / folder)

    def run(self, instance, parameters):
        """In the place of `Ssm.run`."""
        values = {name: spec.get("default") for name, spec in _document()["parameters"].items()}
        values |= {name: str(value) for name, value in parameters.items() if value != ""}
        values["Deadline"] = str(int(time.time()) + 30 - self.delay)
        (script,) = _document()["mainSteps"][0]["inputs"]["runCommand"]
        if self.runs_the_release and values["Operation"] != "locate":
            script = released("template")["etcd script"]
        script = re.sub(r"\{\{(\w+)\}\}", lambda found: values[found[1]], script)
        counted = f"{self.directory}/counted:" if self._fault else ""
        environment = self._fault | {
            "PATH": f"{counted}{self.directory}/real:{PATH}",
            "HOST": str(self.directory),
            "FLEETMEND_HOME": str(self.directory / "home"),
            "FIRST_PID": str(self._pids[0]),
            "NEXT_PID": str(self._pids[1]),
        }
        hand_over(self.directory)
        done = subprocess.run(
            [*self.shell, "-c", "\n".join(["export SCRIPT_GROUP=$$", FULL_DISK if self.full_disk else "", script])],
            cwd=self.directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
            timeout=60,
            **UNPRIVILEGED,
        )
        if done.returncode:
            raise ScriptExited(str(script_failed(instance, done.stderr)), exit_status=done.returncode % 256)
        return done.stdout
