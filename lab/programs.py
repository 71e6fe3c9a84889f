"""Finds the programs that the lab runs, and installs them from conda-forge and PyPI on first use.

FLEETMEND_LAB_<NAME>, such as FLEETMEND_LAB_CONSUL, names another binary to use instead.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from lab import LabError

# name: (binary, conda packages, PyPI packages)
PROGRAMS = {
    "consul": ("consul", ["consul=1.7.3"], []),
    "nomad": ("nomad", ["nomad=1.11.3"], []),
    "old-nomad": ("nomad", ["nomad=1.3.14"], []),
    "etcd": ("etcd", ["etcd=3.4.16"], []),
    "kube-apiserver": ("kube-apiserver", ["kubernetes-server=1.34.3"], []),
    "salt": ("salt-master", ["python=3.11", "pip"], ["salt==3008.4"]),
    # Its Python is also the one that `sam build` needs for the functions' runtime.
    "sam": ("sam", ["python=3.13", "pip"], ["aws-sam-cli==1.170.0"]),
}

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
    if name == "puppet":
        return _puppet(variable)
    binary, conda, pypi = PROGRAMS[name]
    prefix = cache() / hashlib.sha256(repr((conda, pypi)).encode()).hexdigest()[:10]
    if not (prefix / ".complete").exists():
        try:
            _install(name, prefix, conda, pypi)
        except subprocess.CalledProcessError as error:
            raise LabError(f"cannot install {name}; set {variable} to your own copy.\n{error.stderr[-2000:]}") from None
    return prefix / "bin" / binary


def _puppet(variable):
    """Neither channel has it, so it comes from the system's packages."""
    if not shutil.which("puppet") and os.geteuid() == 0 and shutil.which("apt-get"):
        print("lab: installing puppet with apt-get", file=sys.stderr)
        for command in (["update"], ["install", "--yes", "--no-install-recommends", "puppet"]):
            subprocess.run(
                ["apt-get", *command], capture_output=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            )
    if found := shutil.which("puppet"):
        return Path(found)
    raise LabError(f"puppet is missing: install it (sudo apt-get install puppet), or set {variable}")


def _install(name, prefix, conda, pypi):
    def run(*command):
        subprocess.run(command, check=True, capture_output=True, text=True, umask=0o022)

    prefix.parent.mkdir(parents=True, exist_ok=True)
    prefix.parent.chmod(0o755)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / ".complete").exists():
            return
        print(f"lab: installing {name} into {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        run(sys.executable, "-c", _INSTALL, prefix, *conda)
        if pypi:
            run(sys.executable, "-m", "uv", "pip", "install", "--compile", "--python", prefix / "bin/python", *pypi)
        (prefix / ".complete").touch()


if __name__ == "__main__":
    try:
        for each in PROGRAMS:
            program(each)
    except LabError as problem:
        sys.exit(f"lab: {problem}")
