"""Finds the programs that the lab runs, and installs them into its cache on first use. That needs no root.

FLEETMEND_LAB_<NAME>, such as FLEETMEND_LAB_CONSUL, names another binary to use instead.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from lab import LabError
from lab.clusters import puppet
from lab.process import PATH

_FOR_PYTHON_2 = ["python=2.7", "pip", "futures", "jinja2", "msgpack-python<0.6", "pyyaml<5", "requests"]
# name: (binary, conda packages, PyPI packages)
PROGRAMS = {
    "consul": ("consul", ["consul=1.7.3"], []),
    "nomad": ("nomad", ["nomad=1.11.3"], []),
    "old-nomad": ("nomad", ["nomad=1.3.14"], []),
    "etcd": ("etcd", ["etcd=3.4.16"], []),
    "vault": ("vault", ["vault=2.0.1"], []),
    "kube-apiserver": ("kube-apiserver", ["kubernetes-server=1.34.3"], []),
    "salt": ("salt-master", ["python=3.11", "pip"], ["salt==3008.4"]),
    "old-salt": ("salt-master", [*_FOR_PYTHON_2, "pycrypto", "pyzmq", "tornado<5"], ["salt==2017.7.8"]),
    # Its Python is also the one that `sam build` needs for the functions' runtime.
    "sam": ("sam", ["python=3.13", "pip"], ["aws-sam-cli==1.170.0"]),
    "sshd": ("sshd", ["openssh=10.2p1", "nss_wrapper"], []),
    "ssh": ("ssh", ["openssh=10.2p1", "nss_wrapper"], []),
    "helm": ("helm", ["kubernetes-helm=4.1.3"], []),
    # The provider comes in plugins/ beside bin/, and takes 1.4 GB.
    "tofu": ("tofu", ["opentofu=1.11.5", "terraform-provider-aws=6.46.0"], []),
    "curl": ("curl", ["curl"], []),
    "openssl": ("openssl", ["openssl"], []),
}
FROM_THE_SYSTEM = ("curl", "ssh", "openssl", "puppet")
"""Any version will do, so these are installed only where the system lacks them."""

_EXCLUDES = "timelib"
"""Salt asks for it and runs without it. It has no wheel, so it would need a C compiler and a minute."""

_INSTALL = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, *specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # The library's threads can crash the interpreter's own shutdown.
"""


def cache():
    """Root's agents run as `nobody`, who cannot reach root's home."""
    default = "/var/cache/fleetmend-lab" if os.geteuid() == 0 else Path.home() / ".cache/fleetmend-lab"
    return Path(os.environ.get("FLEETMEND_LAB_CACHE") or default)


def program(name):
    variable = f"FLEETMEND_LAB_{name.upper().replace('-', '_')}"
    if given := os.environ.get(variable):
        if found := shutil.which(given):
            return Path(found).absolute()
        raise LabError(f"{variable} is {given}, which is not a program")
    if name in FROM_THE_SYSTEM and (found := shutil.which(name, path=PATH)):
        return Path(found)
    if name == "puppet":
        binary, prefix, install = name, cache() / name, puppet.unpack
    else:
        binary, conda, pypi = PROGRAMS[name]
        prefix = cache() / hashlib.sha256(repr((conda, pypi)).encode()).hexdigest()[:10]
        install = partial(_from_conda_and_pypi, conda, pypi)
    try:
        _install_once(name, prefix, install)
    except (subprocess.CalledProcessError, OSError) as error:
        cause = error.stderr[-2000:] if isinstance(error, subprocess.CalledProcessError) else error
        raise LabError(f"cannot install {name} into {prefix}; set {variable} to your own copy.\n{cause}") from None
    return prefix / "bin" / binary


def _install_once(name, prefix, install):
    if (prefix / ".complete").exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    prefix.parent.chmod(0o755)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / ".complete").exists():  # Another process held the lock, and has installed it.
            return
        print(f"lab: installing {name} into {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        install(prefix, _run)
        (prefix / ".complete").touch()


def _run(*command):
    subprocess.run(command, check=True, capture_output=True, text=True, umask=0o022)


def _from_conda_and_pypi(conda, pypi, prefix, run):
    run(sys.executable, "-c", _INSTALL, prefix, *conda)
    if "python=2.7" in conda:  # Too old for uv.
        run(prefix / "bin/python", "-m", "pip", "install", "--no-deps", *pypi)
    elif pypi:
        (prefix / "excludes.txt").write_text(_EXCLUDES)
        options = ["--compile", "--python", prefix / "bin/python", "--excludes", prefix / "excludes.txt"]
        run(sys.executable, "-m", "uv", "pip", "install", *options, *pypi)


if __name__ == "__main__":
    try:
        for each in sys.argv[1:]:
            program(each)
    except LabError as problem:
        sys.exit(f"lab: {problem}")
