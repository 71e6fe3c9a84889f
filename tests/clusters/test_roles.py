"""No role grants more than its function uses. That no function uses more than it is granted, every test checks."""

import re
import signal

from lab.aws import iam
from lab.aws.events import about, sample
from lab.aws.group import ZONES
from lab.aws.hooks import JOIN_HOOK
from lab.aws.stack import Stack
from lab.aws.template import EVERYTHING, Template
from lab.clusters.consul import ConsulCluster
from lab.clusters.etcd import EtcdCluster
from lab.clusters.fleet import Fleet
from lab.clusters.salt import Salt
from lab.clusters.vault import VaultCluster

LAMBDAS_OWN = re.compile(r"logs:.*|sqs:(ReceiveMessage|DeleteMessage|GetQueueAttributes|SendMessage)")
"""What Lambda itself does with a function's role: its logs, its queue and its dead letters."""
ACCOUNTS = [{}, {"role": "arn:aws:iam::111122223333:role/fleetmend-read"}]


def granted():
    template = Template(EVERYTHING)
    return {
        (role, policy, action)
        for role in template.of_type("AWS::IAM::Role").keys() - {"MachineRole"}
        for policy, statements in template.policies(role).items()
        for statement in statements
        for action in iam.listed(statement["Action"])
        if not LAMBDAS_OWN.fullmatch(action)
    }


def lose_hosts_that_ec2_forgets(lab, consul, nomad):
    """Each host clean-up then has to look for absence, and consul-hosts for a pod."""
    client, server = nomad.add(consul.add(meta={"pod-name": "agent"})), nomad.add(server=True)
    client.terminate(forget=True)
    server.terminate(signal.SIGINT, forget=True)
    consul.noticed(client)
    nomad.noticed(client, server)


def deliver_twice(stack, event):
    """The first delivery meets a store that is down, so it returns to its queue and is told on every channel."""
    queued = [fix for fix in stack.functions if "FLEETMEND_QUEUE" in stack.environment(fix)]
    stack.emit(event)
    stack.cloud.faults["dynamodb"] = "InternalError"
    for fix in queued:
        stack.poll(fix)
    stack.cloud.faults.clear()
    stack.emit(event)
    for fix in queued:
        stack.poll(fix)


def use_consul_and_nomad(lab):
    consul, fleet = ConsulCluster(lab), Fleet(lab, servers=1, clients=1)
    witness = {"eks": "missing"}  # The call is allowed before EKS says that there is no such cluster.
    config = {"consul": [consul.settings(kubernetes=witness)], "nomad": [fleet.settings()]}
    config |= {"accounts": ACCOUNTS, "grace": 0}
    lab.cloud.client("secretsmanager").create_secret(Name="fleetmend/webhook", SecretString="http://127.0.0.1:1")
    options = {"EksClusters": "missing", "Webhook": "secret:fleetmend/webhook"}
    lose_hosts_that_ec2_forgets(lab, consul, fleet.nomad)
    consul.register("_nomad-task-00000000-0000-0000-0000-000000000000-web", "passing")

    # Each kind of secret is in Secrets Manager for one stack, and in Parameter Store for the other.
    for swapped, mode in ((False, "plan"), (True, "apply")):
        stack = Stack(lab, config, swapped, Mode=mode, **options)
        deliver_twice(stack, sample("schedule"))
        deliver_twice(stack, about(fleet.clients.hosts[0], "ec2-running"))

    stack.invoke("nomad-drain", {"doctor": True})
    fleet.clients.zones = ZONES  # Only then does a roll suspend AZRebalance.
    fleet.clients.new_image()
    stack.invoke("nomad-roll", {"group": fleet.clients.name})
    stack.finished()
    stack.emit(fleet.clients.scale_in(fleet.clients.hosts[0]))
    stack.finished()
    stack.invoke("host-join", {"doctor": True})
    fleet.clients.attach(stack, [JOIN_HOOK])
    with fleet.scaling.lock:
        fleet.clients.launch()
    fleet.scaling.bus.flush()
    stack.finished()
    for host in lab.hosts:
        host.kill()


def ask_about_seats(stack, clean_up):
    """The doctor of each function reads the cluster, and that of the clean-up also looks for absence."""
    deliver_twice(stack, sample("schedule-peers"))
    for fix in (clean_up, "ledger", "host-drain", "host-roll", "host-join"):
        stack.invoke(fix, {"doctor": True})


def use_vault(lab):
    vault = VaultCluster(lab, servers=1, tls=True)  # Its token is in Secrets Manager, and its files in Parameter Store.
    ask_about_seats(Stack(lab, {"vault": [vault.settings()]}), "vault-peers")
    vault.servers[0].kill()


def use_etcd(lab):
    etcd = EtcdCluster(lab, size=1)
    etcd.issue(etcd.members[0], etcd.ca)
    stack = Stack(lab, {"etcd": [etcd.settings()]})
    stack.emit(sample("schedule-etcd"))
    stack.finished()
    ask_about_seats(stack, "etcd-members")
    etcd.members[0].kill()


def use_salt(lab):
    salt = Salt(lab)
    (web,) = salt.add("web")
    salt.accept([f"ip-{lab.address().replace('.', '-')}.ec2.internal"], like=web)
    stack = Stack(lab, {"salt": [salt.settings(deadline=0)], "grace": 0})
    stack.emit(sample("schedule-salt"))
    stack.finished()


def test_no_granted_action_is_unused(own_lab):
    """To grant a role something new, make its function use that here."""
    use_consul_and_nomad(own_lab)
    use_etcd(own_lab)
    use_vault(own_lab)
    use_salt(own_lab)

    used = {use for stack in own_lab.stacks for use in stack.used}
    needless_actions = {grant[1:] for grant in granted()} - {use[1:] for use in used}
    assert needless_actions == set()
    needless_policies = {grant[:2] for grant in granted()} - {use[:2] for use in used}
    assert needless_policies == set()
