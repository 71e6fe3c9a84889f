"""A Salt engine that has the minions woken whenever this master starts or rotates its key.

Put it in /srv/salt/engines, with master.conf as /etc/salt/master.d/fleetmend.conf. It runs in Salt's own Python,
which may be 2.7 or 3.5.
"""
# ruff: noqa: UP031, UP024, RUF005

import json
import logging
import os
import shlex
import subprocess
import sys
import threading
import time

import salt.utils.event

try:
    import queue
except ImportError:
    import Queue as queue

log = logging.getLogger(__name__)

MOST_COMMANDS = 3
"""A command that starts beside another makes their shared wake-up begin again. Further rotations wait their turn."""
PAUSES = (1, 5, 25, 0)
"""Seconds after each try that fails. A master that has only just started may not listen yet."""
FAILED = 1
"""fleetmend's exit status for a run that is worth another try."""


def start(region=None, instance_file="/var/lib/cloud/data/instance-id", command=None):
    """Give it `command`, `region`, or both.

    `command` runs the wake-up on this master, as Salt's user: `fleetmend apply salt-wake`.
    `region` tells EventBridge. That takes the AWS CLI, and events:PutEvents on the default bus.
    """
    if not region and not command:
        raise ValueError("fleetmend_events needs `command` or `region`")
    waker = Waker(command if isinstance(command, list) else shlex.split(command)) if command else None
    detail = _about_this_master(instance_file) if region else {}
    for kind in _new_keys(globals()["__opts__"]):
        if waker:
            waker.ask()
        if region:
            _announce(kind, detail, region)


def _new_keys(opts):
    bus = salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=True)
    try:
        yield "Salt Master Started"  # A start makes a new key too, but fires no event.
        for event in bus.iter_events(full=True, auto_reconnect=True):
            alone = event["tag"] == "key" and event["data"].get("rotate_aes_key")
            in_a_cluster = event["tag"] == "rotate_cluster_aes_key"
            if alone or in_a_cluster:
                yield "Salt Key Rotated"
    finally:
        bus.destroy()


class Waker:
    """Runs the command in the background. Some run of it starts after each `ask`."""

    def __init__(self, command):
        self._command = command
        self._asked = queue.Queue(maxsize=1)
        for _ in range(MOST_COMMANDS):
            thread = threading.Thread(target=self._work)
            thread.daemon = True
            thread.start()

    def ask(self):
        if self._asked.empty():  # Otherwise a run that has yet to start does for this too.
            self._asked.put(True)

    def _work(self):
        while self._asked.get():
            _try("wake the minions", self._wake)

    def _wake(self):
        status, output = _run(self._command, stderr=subprocess.STDOUT)
        if status == FAILED or status < 0:
            raise RuntimeError("status %s: %s" % (status, output))
        log.log(logging.WARNING if status else logging.INFO, "fleetmend: the wake-up has ended: %s", output)


def _about_this_master(instance_file):
    try:
        with open(instance_file) as file:
            return {"instance-id": file.read().strip()}
    except (OSError, IOError):  # In Python 2, neither is the other.
        return {}  # Every master is then woken.


def _announce(kind, detail, region):
    entries = json.dumps([{"Source": "fleetmend.salt", "DetailType": kind, "Detail": json.dumps(detail)}])
    command = ["aws", "events", "put-events", "--region", region, "--output", "json", "--entries", entries]

    def send():
        status, output = _run(["timeout", "30"] + command)
        if status or json.loads(output)["FailedEntryCount"]:
            raise RuntimeError("status %s: %s" % (status, output))

    _try("send " + kind, send)


def _try(what, attempt):
    for pause in PAUSES:
        try:
            attempt()
            return
        except (OSError, ValueError, RuntimeError) as error:
            log.warning("fleetmend: cannot %s: %s", what, error)
        time.sleep(pause)
    log.error("fleetmend: gave up trying to %s; the next rotation or sweep wakes them", what)


def _run(command, stderr=None):
    """The exit status and the output."""
    env = dict(os.environ)
    if getattr(sys, "frozen", False):  # Salt 3005's onedir points this at its own libraries, which break others.
        env["LD_LIBRARY_PATH"] = env.get("LD_LIBRARY_PATH_ORIG", "")
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, env=env, close_fds=True)
    output = process.communicate()[0].decode("utf-8", "replace")
    return process.returncode, output.encode("ascii", "backslashreplace").decode("ascii").strip()
