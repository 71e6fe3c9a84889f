"""What the lab's agents cannot make: thousands of clients, CSI claims and stale registrations.

Each is sent to a real server, by the RPC that an agent sends.
"""

import itertools
import socket
import uuid
from contextlib import contextmanager

import msgpack
from moto.ec2.models import ec2_backends

from lab import LabError
from lab.aws.cloud import ACCOUNT, REGION

_WRITE, _COLLECT = 1, 2
"""Modes of a claim, as the RPC numbers them."""
_READY_TO_FREE = 3
"""The state of a claim whose volume has been detached."""


def launch(lab, count):
    """The id and address of each new instance."""
    backend, launched = ec2_backends[ACCOUNT][REGION], []
    options = {"instance_type": "t3.micro", "is_instance_type_default": False, "subnet_id": lab.subnets[ACCOUNT]}
    with lab.cloud.lock:
        for address in (lab.address() for _ in range(count)):
            reservation = backend.run_instances("ami-12c6146b", 1, None, [], private_ip=address, **options)
            launched.append((reservation.instances[0].id, address))
    return launched


def register(nomad, instances, csi_plugin=None):
    """They never send a heartbeat, so the server's `min_heartbeat_ttl` decides when they go down."""
    plugin = {"PluginID": csi_plugin, "Healthy": True, "NodeInfo": {"ID": "external", "MaxVolumes": 8}}
    with _rpc(nomad) as call:
        for instance, address in instances:
            node = {
                "ID": str(uuid.uuid4()),
                "SecretID": str(uuid.uuid4()),
                "Name": name_at(address),
                "Datacenter": "dc1",
                "HTTPAddr": f"{address}:4646",
                "Status": "ready",
                "Attributes": {"unique.platform.aws.instance-id": instance, "nomad.version": "1.9.0"},
                "NodeResources": {"Memory": {"MemoryMB": 1}},
                "CSINodePlugins": {csi_plugin: plugin} if csi_plugin else None,
            }
            call("Node.Register", Node=node)


def name_at(address):
    return f"crowd-{address.replace('.', '-')}"


def claim_volume(nomad, volume, csi_plugin, allocation):
    """Registers a volume with a plugin that some client has, and claims it for a running allocation."""
    modes = {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}
    spec = {"ID": volume, "Name": volume, "PluginID": csi_plugin, "RequestedCapabilities": [modes]}
    nomad.api("PUT", f"volume/csi/{volume}", {"Volumes": [spec]})
    _claim(nomad, volume, allocation, Claim=_WRITE, **modes)


def release_volume(nomad, volume, allocation):
    """The last step of a detachment."""
    _claim(nomad, volume, allocation, Claim=_COLLECT, State=_READY_TO_FREE)


def _claim(nomad, volume, allocation, **fields):
    claim = {"VolumeID": volume, "AllocationID": allocation["ID"], "NodeID": allocation["NodeID"]}
    with _rpc(nomad) as call:
        call("CSIVolume.Claim", **claim, **fields, Namespace="default", AuthToken=nomad.root_token)


def register_services(nomad, host, registrations):
    """As a client does whose registration reaches the servers after its deregistration."""
    with _rpc(nomad) as call:
        call("ServiceRegistration.Upsert", Services=registrations, AuthToken=nomad.node_secret(host))


@contextmanager
def _rpc(nomad):
    with socket.create_connection((nomad.leader().address, 4647)) as connection:
        connection.sendall(b"\x01")
        answers = msgpack.Unpacker(connection.makefile("rb", buffering=0), raw=True, strict_map_key=False)
        numbers = itertools.count()

        def call(method, **arguments):
            header = {"ServiceMethod": method, "Seq": next(numbers)}
            connection.sendall(msgpack.packb(header) + msgpack.packb(arguments | {"Region": nomad.region}))
            if error := next(answers)[b"Error"]:
                raise LabError(f"{method}: {error}")
            next(answers)

        yield call
