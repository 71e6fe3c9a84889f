"""The lab's processes: never root, never with the caller's environment, and stopped by their ids."""

import os
import pwd
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from lab import LabError

_NOBODY = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
UNPRIVILEGED = {"user": _NOBODY.pw_uid, "group": _NOBODY.pw_gid, "extra_groups": []} if _NOBODY else {}
USER = _NOBODY.pw_name if _NOBODY else pwd.getpwuid(os.geteuid()).pw_name
PATH = "/usr/local/bin:/usr/bin:/bin"
_AMBIENT = ("AWS_", "CONSUL_", "NOMAD_", "VAULT_", "ETCDCTL_", "KUBE", "FLEETMEND_", "POWERTOOLS_")


def clean_environment():
    """The caller's environment, less everything that could point at a real cluster or account."""
    return {k: v for k, v in os.environ.items() if not k.startswith(_AMBIENT) or k.startswith("FLEETMEND_LAB_")}


def hand_over(directory):
    """Let the agents' user own a tree."""
    for path in (directory, *Path(directory).rglob("*")) if _NOBODY else ():
        with suppress(FileNotFoundError):
            if os.lstat(path).st_uid != _NOBODY.pw_uid:  # A needless chown would make a file look changed.
                os.chown(path, _NOBODY.pw_uid, _NOBODY.pw_gid, follow_symlinks=False)


def until(condition, what, seconds=60, pause=0.1):
    """Poll until the condition gives something true, and return that. Errors count as not yet."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except (OSError, LabError) as error:
            last = error
        time.sleep(pause)
    raise LabError(f"waited {seconds} s for {what}; last answer: {last!r}")


class Process:
    def __init__(self, command, directory, env=None):
        self.command, self.directory = [str(part) for part in command], Path(directory)
        self.env = {"PATH": PATH, "HOME": str(directory), "LANG": "C.UTF-8"} | (env or {})
        self.log = self.directory / "log"
        self._popen = None

    def start(self):
        hand_over(self.directory)
        with self.log.open("ab") as log:
            self._popen = subprocess.Popen(
                self.command,
                cwd=self.directory,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **UNPRIVILEGED,
            )
        return self

    @property
    def pid(self):
        return self._popen.pid

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    @property
    def crashed(self):
        """It ended by itself, with an error."""
        return self._popen is not None and (self._popen.poll() or 0) > 0

    def send(self, number):
        self._popen.send_signal(number)

    def stop(self, number=signal.SIGKILL):
        """Children are listed first: a killed Nomad client would leave its own behind."""
        if not self.running:
            return
        children = psutil.Process(self.pid).children(recursive=True)
        self.send(number)
        try:
            self._popen.wait(20)
        except subprocess.TimeoutExpired:
            self._popen.kill()
            self._popen.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()


@contextmanager
def repeating(action, pause):
    """Meanwhile a thread takes the action again and again. An error ends that, and is raised afterwards."""
    over = threading.Event()

    def repeat():
        action()
        while not over.wait(pause):
            action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            over.set()
        running.result()
