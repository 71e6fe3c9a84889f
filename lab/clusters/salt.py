"""A real Salt master, with the sample engine and no minion data cache, and real minions."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import yaml

from lab import ROOT
from lab.aws.events import sample
from lab.process import PATH, UNPRIVILEGED, USER, hand_over, until
from lab.programs import program

_QUIET = {"enable_fqdns_grains": False, "enable_gpu_grains": False, "metadata_server_grains": False, "user": USER}


def master_cluster(lab):
    """Two peers that share their keys. The one with the lower address founds the cluster, so it starts first."""
    shared = lab.directory / "salt-cluster"
    shared.mkdir()
    hand_over(shared)
    hosts = sorted((lab.launch(tags={"fleetmend:salt": "master"}) for _ in range(2)), key=lambda host: host.address)
    common = {"cluster_id": "lab", "cluster_pki_dir": str(shared), "cluster_secret": "lab"}
    return [
        Salt(lab, host=host, id=host.address, cluster_peers=[peer.address], **common)
        for host, peer in zip(hosts, reversed(hosts), strict=True)
    ]


class Salt:
    """One master. With `twin`, it has that master's own key, as failover needs. `settings` are Salt's own."""

    def __init__(self, lab, twin=None, *, version="salt", on_premises=False, host=None, **settings):
        self.lab, self.bin = lab, program(version).parent
        self._on_premises = on_premises
        self.host = host = host or self._new_host("master")
        self.folder = folder = host.folder("salt-master")
        # `ping_on_rotate` reads the config again, from /etc/salt unless this variable says otherwise.
        host.environment = {"PATH": f"{lab.ssm.bin}:{self.bin}:{PATH}", "SALT_MASTER_CONFIG": str(folder / "master")}
        self.keys = Path(settings.get("cluster_pki_dir", folder / "etc/salt/pki/master")) / "minions"
        self.denied = self.keys.with_name("minions_denied")
        if twin:
            self.keys.mkdir(parents=True)
            for name in ("master.pem", "master.pub"):
                shutil.copy(twin.keys.parent / name, self.keys.parent)
        shutil.copytree(ROOT / "samplecfg/salt", folder / "engines")
        (folder / "instance-id").write_text(f"{host.id}\n")
        config = yaml.safe_load((ROOT / "samplecfg/salt/master.conf").read_text())
        config["engines"][0]["fleetmend_events"]["instance_file"] = str(folder / "instance-id")
        config |= _QUIET | {
            "engines_dirs": [str(folder / "engines")],
            "id": "master",
            "root_dir": str(folder),
            "interface": host.address,
            "auto_accept": True,
            "minion_data_cache": False,
            "loop_interval": 1,
            "worker_threads": 3,
            "file_roots": {"base": [str(folder / "files")]},
            "pillar_roots": {"base": [str(folder / "pillar")]},
            "log_level": "info",
        }
        self._config = config
        self.configure(**settings)
        host.run("salt-master", [self.bin / "salt-master", "-c", folder], lab.ssm.environment(host))
        if self._config["engines"]:
            self.announced("Salt Master Started")

    def configure(self, **settings):
        """They count from the next start. None gives a setting Salt's default."""
        self._config |= settings
        given = {name: value for name, value in self._config.items() if value is not None}
        (self.folder / "master").write_text(yaml.safe_dump(given))

    def _new_host(self, role):
        return self.lab.on_premises() if self._on_premises else self.lab.launch(tags={"fleetmend:salt": role})

    def settings(self, **changes):
        usual = {"name": "lab", "instances": self.host.id, "config_dir": str(self.folder)}
        return usual | {"settle": 0, "timeout": 3, "deadline": 30} | changes

    def command(self, name, *arguments):
        command = [self.bin / name, "-c", self.folder, *arguments]
        env = self.lab.ssm.environment(self.host)
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, **UNPRIVILEGED).stdout

    def add(self, *names, **settings):
        """`{id}` in a name stands for the minion's instance."""
        hosts = [self._new_host("minion") for _ in names]
        for host, name in zip(hosts, names, strict=True):
            host.minion = name.replace("{id}", host.id or "")
        return self._start(hosts, settings)

    def move(self, old, new, **settings):
        """Starts the minion of the host `old`, with its name and key, on the host `new`."""
        new.minion = old.minion
        shutil.copytree(old.folder("salt-minion") / "etc", new.folder("salt-minion") / "etc")
        self._start([new], settings)
        return new

    def rebuild(self, name):
        """A new host offers a key of its own under a name that is taken. Its minion is denied, and exits."""
        host = self._new_host("minion")
        host.minion = name
        self._launch([host], {})
        until((self.denied / name).exists, "the denied key", 120)
        host.kill()
        return host

    def _launch(self, hosts, settings):
        for host in hosts:
            folder = host.folder("salt-minion")
            config = {
                "id": host.minion,
                "master": self.host.address,
                "root_dir": str(folder),
                "grains": {"ipv4": [host.address]},
            }
            config |= {"acceptance_wait_time": 1, "mine_enabled": False, "log_level": "info"}
            (folder / "minion").write_text(yaml.safe_dump(_QUIET | config | settings))
            host.run("salt-minion", [self.bin / "salt-minion", "-c", folder], self.lab.ssm.environment(host))

    def _start(self, hosts, settings):
        self._launch(hosts, settings)
        self._wait_until_ready(hosts)
        return hosts

    def _wait_until_ready(self, hosts):
        for host in hosts:
            log = host.processes["salt-minion"].log
            until(lambda log=log: "Minion is ready" in log.read_text(), host.minion, 120)

    def reset(self, minions):
        """Leave only these minions accepted, with the master running and all of them answering."""
        names = {host.minion for host in minions}
        for name in self.accepted() - names:
            (self.keys / name).unlink()  # Unlike salt-key, this causes no rotation.
        for path in self.denied.iterdir():
            path.unlink()
        if not self.host.processes["salt-master"].running:
            self.restart()
            for host in minions:
                host.kill()  # A new process connects at once, where a running one may take a minute.
        stopped = [host for host in minions if not host.processes["salt-minion"].running]
        for process in (host.processes["salt-minion"] for host in stopped):
            # The pid files name a killed child, which Salt takes for a running minion until that has been reaped.
            for pid_file in process.directory.glob("var/run/*.pid"):
                pid_file.unlink()
            process.log.unlink()  # It says that the minion is ready, from its last start.
            process.start()
        self._wait_until_ready(stopped)  # A ping that comes too early waits for a quarter of a minute.
        until(lambda: not (self.folder / "var/cache/salt/master/.dfn").exists(), "a rotation that is due")
        until(lambda: self.ping() == names, "the minions", 120)

    def accepted(self):
        return {path.name for path in self.keys.iterdir()}

    def accept(self, names, like):
        """Keys with no minion behind them."""
        for name in names:
            shutil.copy(self.keys / like.minion, self.keys / name)
        hand_over(self.keys)

    def share(self, host, other):
        """Lets the master `other` accept this minion's key too."""
        shutil.copy(self.keys / host.minion, other.keys)
        hand_over(other.keys)

    def authentications(self):
        """The ids that the master has let in, in order."""
        lines = self.host.processes["salt-master"].log.read_text().splitlines()
        return [
            line.partition("Authentication accepted from ")[2] for line in lines if "Authentication accepted" in line
        ]

    def ping(self):
        """What an operator's own command reaches. Not with `--static`, which sends a ping of its own first."""
        lines = self.command("salt", "--out=json", "--out-indent=-1", "*", "test.ping").splitlines()
        answers = (json.loads(line) for line in lines if line.startswith("{"))
        return {name for answer in answers for name, value in answer.items() if value is True}

    def rotate(self, like):
        self.accept(["spare"], like)
        self.command("salt-key", "-y", "-d", "spare")
        return self.announced("Salt Key Rotated")

    def restart(self):
        self.host.processes["salt-master"].stop(signal.SIGTERM)
        self.host.processes["salt-master"].start()
        return self.announced("Salt Master Started")

    def announced(self, kind):
        """The event that the engine has sent, as EventBridge would deliver it."""
        events = self.lab.ssm.events

        def own():
            assert self.host.processes["salt-master"].running, self.host.processes["salt-master"].log.read_text()[
                -2000:
            ]
            return next((one for one in events if one["DetailType"] == kind and self.host.id in one["Detail"]), None)

        entry = until(own, kind, 90)
        events.remove(entry)
        fields = {"source": entry["Source"], "detail-type": kind, "detail": json.loads(entry["Detail"])}
        return sample("salt-rotated") | fields
