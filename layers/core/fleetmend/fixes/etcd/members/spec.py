"""How etcd-members is called, and what it needs."""

from fleetmend.fixes.shared.host_spec import peer_spec

SPEC = peer_spec(name="etcd-members", system="etcd", module="fleetmend.fixes.etcd.members.fix", action="remove-member")
