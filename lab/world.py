"""One lab: an emulated account, and hosts that each have a loopback address and real processes."""

import os
import random
import shutil
import signal
import tempfile
import threading
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path
from unittest import mock

from lab.aws.cloud import ACCOUNT, Cloud
from lab.aws.ssm import Ssm
from lab.clusters.ssh import SshServers
from lab.process import Process, clean_environment, hand_over


class Host:
    def __init__(self, lab, instance, address, account=ACCOUNT):
        self.lab, self.id, self.address, self.account = lab, instance, address, account
        self.directory = Path(tempfile.mkdtemp(dir=lab.directory, prefix="h"))
        self.processes = {}
        self.terminated = False
        hand_over(self.directory)
        lab.hosts.append(self)

    def __repr__(self):
        return f"<{self.id} at {self.address}>"

    def folder(self, name):
        (self.directory / name).mkdir(exist_ok=True)
        return self.directory / name

    def run(self, name, command, env=None):
        self.processes[name] = Process(command, self.folder(name), env)
        return self.processes[name].start()

    def kill(self, number=signal.SIGKILL):
        for process in list(self.processes.values()):
            process.stop(number)

    def freeze(self, frozen=True):
        for process in self.processes.values():
            process.send(signal.SIGSTOP if frozen else signal.SIGCONT)

    def stop(self):
        self.kill()
        self.lab.cloud.client("ec2", self.account).stop_instances(InstanceIds=[self.id])

    def start(self):
        self.lab.cloud.client("ec2", self.account).start_instances(InstanceIds=[self.id])
        for process in self.processes.values():
            process.start()

    def terminate(self, number=signal.SIGKILL, forget=False):
        self.kill(number)
        if self.id and not self.terminated:
            self.lab.cloud.terminate(self.id, self.account)
        self.terminated = True
        if forget:
            self.lab.cloud.forget(self.id, self.account)


class Lab:
    """While it is open, this process's environment points at the lab and at nothing else."""

    pace = 1

    def __enter__(self):
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGHUP):
                    stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
            # Salt's sockets need a short path, and `nobody` a reachable one.
            self.directory = Path(tempfile.mkdtemp(prefix="fm-", dir="/tmp"))
            stack.callback(shutil.rmtree, self.directory, ignore_errors=True)
            hand_over(self.directory)
            stack.enter_context(mock.patch.dict(os.environ, clean_environment(), clear=True))
            self.cloud = Cloud()
            stack.callback(self.cloud.close)
            os.environ.update(self.cloud.environ, FLEETMEND_STATE=str(self.directory / "state.db"))
            self.hosts, self.stacks = [], []
            self.burst = threading.Lock()
            """While it is held, no execution ends its wait, so events form one burst however slow the machine is."""
            self.denied = []
            """The role, action and resource of each call that a function's role did not allow."""
            stack.callback(lambda: [host.kill() for host in self.hosts])
            self.net, self._numbers = f"127.{random.SystemRandom().randrange(2, 250)}", count(10)
            self.subnets = {ACCOUNT: self.cloud.subnet(f"{self.net}.0.0/18")}
            self.closing = stack.pop_all()
        return self

    def __exit__(self, *error):
        self.closing.close()

    @cached_property
    def ssm(self):
        return Ssm(self)

    @cached_property
    def ssh(self):
        return SshServers(self)

    def address(self, block=0):
        """Block 0 is the account's subnet, block 1 a second account's, and the others are outside AWS."""
        high, low = divmod(next(self._numbers), 250)
        return f"{self.net}.{block * 64 + high}.{low + 4}"

    def launch(self, address=None, tags=None, account=ACCOUNT):
        if account not in self.subnets:
            self.subnets[account] = self.cloud.subnet(f"{self.net}.64.0/18", account)
        address = address or self.address(account != ACCOUNT)
        return Host(self, self.cloud.launch(self.subnets[account], address, tags, account), address, account)

    def on_premises(self):
        return Host(self, None, self.address(2))
