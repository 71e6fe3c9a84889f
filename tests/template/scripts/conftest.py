import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.template.scripts.etcd_host import Host


@pytest.fixture(scope="session")
def _two_pids():
    """Stand for etcd's process before and after a restart."""
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as one,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as two,
    ):
        yield one.pid, two.pid


@pytest.fixture
def etcd_host(_two_pids):
    """Its ports are ours and refuse every connection. It is under /tmp, where the unprivileged user can reach it."""
    with socket.socket() as closed, tempfile.TemporaryDirectory(prefix="fm-", dir="/tmp") as directory:
        closed.bind(("127.0.0.1", 0))
        yield Host(Path(directory), closed.getsockname()[1], _two_pids)
