"""docs/walkthroughs/nomad.md. No AWS variable is set until the page sets one."""

import signal

from lab.clusters.nomad import NomadCluster
from lab.process import until

PROFILE = """
[profile prod]
aws_access_key_id = {AWS_ACCESS_KEY_ID}
aws_secret_access_key = {AWS_SECRET_ACCESS_KEY}
endpoint_url = {AWS_ENDPOINT_URL}
ec2_metadata_service_endpoint = http://127.0.0.1:1
"""


def variables(nomad):
    settings = nomad.settings(on=nomad.leader())
    return {
        "NOMAD_ADDR": settings["address"],
        "NOMAD_TOKEN": nomad.root_token,
        "NOMAD_CACERT": settings["ca_cert"],
        "NOMAD_CLIENT_CERT": settings["client_cert"],
        "NOMAD_CLIENT_KEY": settings["client_key"],
        "NOMAD_TLS_SERVER_NAME": settings["server_name"],
    }


def test_the_page(own_lab, walkthrough):
    nomad = NomadCluster(own_lab, servers=3)
    in_place, replaced, stopped, later = hosts = [own_lab.on_premises(), *(own_lab.launch() for _ in range(3))]
    for host in hosts:
        # On EC2, Nomad's fingerprint carries the id.
        nomad.add(host, wait=False, meta={"instance-id": host.id} if host is replaced else None)
    nomad.joined(*hosts)
    nomad.settle()
    leader = nomad.leader()
    old_server = next(host for host in nomad.servers if host is not leader)

    old_record = nomad.rejoin(in_place)
    replaced.terminate()
    stopped.stop()
    old_server.terminate(signal.SIGINT)
    nomad.noticed(replaced, stopped, old_server)
    until(lambda: nomad.api("GET", f"node/{old_record}")["Status"] == "down", "the old record to be down")

    def records():
        return {node["ID"] for node in nomad.api("GET", "nodes")}

    def records_of(*clients):
        return set(map(nomad.node_id, clients))

    substitutions = {"grace: 10m": "grace: 0s", "--every 5m": "--every 1s", ":9464": ":0"}
    with walkthrough("nomad", substitutions, env=variables(nomad), programs=["nomad"]) as page:
        page.install()
        page.run("nomad acl token create")

        page.write("accounts: []")
        page.run("fleetmend plan")
        assert records() == records_of(*hosts) | {old_record}
        page.run("fleetmend apply")
        assert records() == records_of(*hosts)
        assert nomad.member(old_server) in nomad.members(on=leader)

        with (page.home / ".aws/config").open("a") as config:
            config.write(PROFILE.format(**own_lab.cloud.environ))
        page.write("regions")
        page.run("fleetmend plan")
        page.run("fleetmend apply")
        assert records() == records_of(in_place, stopped, later)
        assert nomad.members(on=leader).keys() == set(map(nomad.member, nomad.live_servers))

        page.start("fleetmend serve")
        later.terminate()
        until(lambda: records() == records_of(in_place, stopped), "the next dead client to go")
        assert nomad.members(on=leader).keys() == set(map(nomad.member, nomad.live_servers))
