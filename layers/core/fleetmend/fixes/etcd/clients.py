"""Where etcd checks no caller, nothing shows whether its clients trust a new issuer. This says which are in doubt."""

from fleetmend.fixes.etcd.order import clients_get_a_new_issuer
from fleetmend.fixes.etcd.seen import SeenCluster


def warnings(seen: SeenCluster) -> list[str]:
    if not clients_get_a_new_issuer(seen.members):
        return []
    if not seen.dependants:
        return ["etcd gets a certificate of a new issuer, and no `dependants` are listed. Its clients must trust it"]
    with_a_ca_file = {str(member) for member in seen.members if member.sides["client"].has_ca_file}
    return [
        f"{dependant} must find etcd's new CA by itself when it restarts. To have the CA added, set its `ca`"
        for dependant in seen.dependants
        if not dependant.ca_file and dependant.host not in with_a_ca_file
    ]
