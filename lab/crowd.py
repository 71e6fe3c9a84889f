"""More Nomad clients than a machine can run: each is registered with a real server, by the RPC that an agent sends."""

import socket
import uuid

import msgpack
from moto.ec2.models import ec2_backends

from lab import LabError
from lab.cloud import ACCOUNT, REGION


def launch(lab, count):
    """The id and address of each new instance."""
    backend, launched = ec2_backends[ACCOUNT][REGION], []
    options = {"instance_type": "t3.micro", "is_instance_type_default": False, "subnet_id": lab.subnets[ACCOUNT]}
    with lab.cloud.lock:
        for address in (lab.address() for _ in range(count)):
            reservation = backend.run_instances("ami-12c6146b", 1, None, [], private_ip=address, **options)
            launched.append((reservation.instances[0].id, address))
    return launched


def register(nomad, instances):
    """They never send a heartbeat, so the server's `min_heartbeat_ttl` decides when they go down."""
    with socket.create_connection((nomad.leader().address, 4647)) as connection:
        connection.sendall(b"\x01")
        answers = msgpack.Unpacker(connection.makefile("rb", buffering=0), raw=True, strict_map_key=False)
        for number, (instance, address) in enumerate(instances):
            node = {
                "ID": str(uuid.uuid4()),
                "SecretID": str(uuid.uuid4()),
                "Name": f"crowd-{address.replace('.', '-')}",
                "Datacenter": "dc1",
                "HTTPAddr": f"{address}:4646",
                "Status": "ready",
                "Attributes": {"unique.platform.aws.instance-id": instance, "nomad.version": "1.9.0"},
                "NodeResources": {"Memory": {"MemoryMB": 1}},
            }
            header = {"ServiceMethod": "Node.Register", "Seq": number}
            connection.sendall(msgpack.packb(header) + msgpack.packb({"Node": node, "Region": REGION}))
            if error := next(answers)[b"Error"]:
                raise LabError(f"Node.Register: {error}")
            next(answers)
