"""A directory that stands for the file system of a container or a systemd host."""

import re
import signal
import subprocess

from lab.clusters.api import request
from lab.process import PATH, UNPRIVILEGED, hand_over, until

_OWN_PATHS = re.compile(r"/(opt/fleetmend|etc/fleetmend|var/lib/fleetmend|var/run/secrets|secrets|tmp(?=$))")


class Root:
    """Its commands run as the lab's agents do, with its paths moved into the directory and its port on loopback."""

    def __init__(self, lab, image):
        self.host = lab.on_premises()
        self.directory = self.host.folder("root")
        self._place("/opt/fleetmend").symlink_to(image.prefix)
        self.env = {}

    def moved(self, text):
        text = _OWN_PATHS.sub(lambda found: f"{self.directory}{found[0]}", text)
        return re.sub(r"(0\.0\.0\.0|127\.0\.0\.1):9464", f"{self.host.address}:9464", text)

    def write(self, path, text):
        self._place(path).write_text(text)
        self._place(path).chmod(0o444)

    def mount(self, path):
        """Makes a directory that the commands may write to."""
        self._place(path).mkdir(exist_ok=True)
        hand_over(self._place(path))

    def serve(self, command):
        self.process = self.host.run("serve", map(self.moved, command), self._environment(self.env))
        until(lambda: not self.process.running or self.get("/healthz") is not None, "serve to answer")
        assert self.process.running, self.process.log.read_text()

    def stop(self):
        self.process.stop(signal.SIGTERM)
        print(self.process.log.read_text())

    def get(self, path, port=9464):
        return request("GET", f"http://{self.host.address}:{port}{path}", raw=True).decode()

    def run(self, *command, env=None):
        """With the variables of `serve`, unless others are given."""
        variables = self._environment(self.env if env is None else env)
        options = {"cwd": self.directory, "capture_output": True, "text": True, "timeout": 120} | UNPRIVILEGED
        done = subprocess.run([self.moved(part) for part in command], env=variables, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _environment(self, variables):
        lab = {"PATH": PATH, "HOME": "/var/lib/fleetmend", "TMPDIR": "/tmp", "AWS_EC2_METADATA_DISABLED": "true"}
        return {name: self.moved(value.replace("$PATH", PATH)) for name, value in (lab | variables).items()}

    def _place(self, path):
        place = self.directory / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place
