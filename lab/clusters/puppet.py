"""Puppet is on neither conda-forge nor PyPI, so the lab unpacks the packages of Debian or Ubuntu into its cache."""

import shutil

_LAUNCHER = """#!/bin/sh
root=$(dirname "$(dirname "$0")")/root
join() { printf '%s:' "$@"; }
ruby=$root/usr/lib/ruby
export PATH="$root/usr/bin:$PATH"
export LD_LIBRARY_PATH="$(join "$root"/usr/lib/*-linux-gnu)$root/usr/lib"
compiled=$(join "$root"/usr/lib/*/ruby/[0-9]* "$root"/usr/lib/*/ruby/vendor_ruby/*)
export RUBYLIB="$compiled$(join "$ruby"/[0-9]*)$ruby/vendor_ruby"
export GEM_PATH="$(join "$root"/usr/share/rubygems-integration/* "$ruby"/gems/*)"
exec ruby "$root/usr/bin/puppet" "$@"
"""


def unpack(prefix, run):
    """apt gets lists and a cache of its own, so it needs no root. It downloads only what the system lacks."""
    apt = prefix / "apt"
    run("mkdir", "--parents", apt / "lists/partial", apt / "archives/partial", prefix / "bin")
    own = ["-o", f"Dir::State::Lists={apt}/lists", "-o", f"Dir::Cache={apt}", "-o", "Debug::NoLocking=true"]
    run("apt-get", *own, "update")
    run("apt-get", *own, "install", "--download-only", "--yes", "--no-install-recommends", "puppet")
    for package in sorted(apt.glob("archives/*.deb")):
        run("dpkg-deb", "--extract", package, prefix / "root")
    shutil.rmtree(apt)
    (prefix / "bin/puppet").write_text(_LAUNCHER)
    (prefix / "bin/puppet").chmod(0o755)
