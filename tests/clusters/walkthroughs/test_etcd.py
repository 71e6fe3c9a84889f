"""docs/walkthroughs/etcd.md, with no AWS variable set."""

import trustme

from lab.clusters.etcd import HERE, PUPPET
from lab.clusters.etcd_elsewhere import EtcdElsewhere
from lab.process import until


def test_the_page(own_lab, walkthrough):
    etcd, new = EtcdElsewhere(own_lab, "etcd", style="variables"), trustme.CA()

    def puppet_runs():
        for host in etcd.members:
            etcd.issue(host, new)
        return [(host.directory / PUPPET["cert"]).read_bytes() for host in etcd.members]

    substitutions = {
        "/etc/fleetmend/ssh_config": own_lab.ssh.config_file,
        "/etc/puppetlabs/puppet/ssl": f"{HERE}/puppet",
        "stable_for: 10s": "stable_for: 0s",
        "--every 5m": "--every 1s",
        ":9464": ":0",
    }
    with walkthrough("etcd", substitutions, programs=["ssh"]) as page:
        page.install()
        page.write("fleetmend.yaml")
        page.run("fleetmend doctor")

        puppet_runs()
        assert page.run("fleetmend plan").count("restart-member") == 6
        assert etcd.accepts(new) == []

        page.run("fleetmend apply")
        assert etcd.accepts(new) == etcd.members
        assert etcd.accepts(etcd.ca) == []

        renewed = puppet_runs()
        page.start("fleetmend serve")
        until(lambda: list(map(etcd.served, etcd.members)) == renewed, "the renewal to be served", seconds=120, pause=1)
        assert len(own_lab.ssm.restarts) == 6
