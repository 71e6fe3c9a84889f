"""What an operator does when an etcd member's host is gone: remove its seat, and add a new host."""

import time

from lab.clusters import etcd_client
from lab.clusters.etcd import FILES, PUPPET
from lab.process import until


def replace_member(etcd, dead, *, live, trusted, wanted):
    """The new host has a certificate of the CA `live`, and Puppet one of `wanted`. It trusts the CAs `trusted`."""
    call, helper = etcd_client.client(etcd._identity(live)), next(host for host in etcd.members if host is not dead)
    host = etcd.lab.launch(tags={"fleetmend:etcd": etcd.name})

    def members(operation, body):
        """etcd refuses a change of members until its links are some seconds old."""
        return until(
            lambda: call(helper.address, f"/v3/cluster/member/{operation}", body), f"etcd's member/{operation}"
        )

    (seat,) = (seat["ID"] for seat in members("list", {"a": 0})["members"] if seat["name"] == dead.id)
    members("remove", {"ID": seat})
    members("add", {"peerURLs": [f"https://{host.address}:2380"]})

    etcd.members[etcd.members.index(dead)] = host
    etcd.issue(host, live, FILES)
    etcd.issue(host, wanted, PUPPET)
    etcd.write(host, FILES["ca"], b"".join(authority.cert_pem.bytes() for authority in trusted))
    time.sleep(0.1)  # A process must be measurably younger than its files.
    own = {str(dead.directory): str(host.directory), dead.id: host.id, f"/{dead.address}:": f"/{host.address}:"}
    command = list(map(str, dead.processes["etcd"].command))
    for old, new in own.items():
        command = [word.replace(old, new) for word in command]
    host.run("etcd", [*command, "--initial-cluster-state=existing"])
    etcd.settle(live)
    return host
