"""Everything that a program can read of one host's removal, by each way of asking."""

import json

from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.aws.webhook import webhook
from lab.clusters.consul import ConsulCluster

_FREE = {"run", "time", "stack", "target", "host", "retry_after", "itemIdentifier"}
_FREE |= {"message", "evidence", "reason", "why", "detail", "remedy", "error", "text"}
"""Fields whose wording or value may change. Only their type is promised."""
_METRICS = ("Actions", "Failures", "Refusals", "Sweeps")


def _masked(value):
    if isinstance(value, dict):
        return {key: type(item).__name__ if key in _FREE else _masked(item) for key, item in value.items()}
    return list(map(_masked, value)) if isinstance(value, list) else value


def _from_the_command(consul, cli):
    def ask(*arguments, **config):
        ran = cli(*arguments, **config)
        return {"exit status": ran.code, "output": ran.report}

    cli.config = {"consul": [consul.settings()]}
    return {
        "plan": ask("plan"),
        "doctor": ask("doctor"),
        "pause": ask("pause", "audit"),
        "a refusal": ask("apply", "consul-hosts"),
        "resume": ask("resume"),
        "history": ask("history"),
        "a failure": ask("apply", "consul-hosts", consul=[{"address": "127.0.0.1:1"}]),
        "bad usage": ask("apply", "no-such-fix"),
    }


def _from_a_stack(lab, consul, dead, cli):
    posts, bus = webhook(lab), []
    stack = Stack(lab, {"consul": [consul.settings()]}, Webhook="secret:fleetmend/webhook")
    cli.config = None

    def ask(*arguments):
        ran = cli(*arguments, "--stack", stack.name)
        return {"exit status": ran.code, "output": ran.report}

    def put_events(body, path):
        bus.extend(entry | {"Detail": json.loads(entry["Detail"])} for entry in json.loads(body)["Entries"])
        return "{}", {}

    lab.cloud.stand_ins["events:PutEvents"] = put_events
    step = {"run": "20260131T120000Z-0a1b2c3d", "request": {"instance_ids": [dead.id]}, "count": 0}
    unreadable = {"messageId": "1", "receiptHandle": "1", "body": "not JSON", "attributes": {}}
    return {
        "a console invoke": stack.invoke("consul-hosts", {"mode": "plan"}),
        "the doctor in a function": stack.invoke("consul-hosts", {"doctor": True}),
        "a pass for the released command": stack.invoke("consul-hosts", {"step": step}),
        "a message that failed": stack.invoke("consul-hosts", {"Records": [unreadable]}),
        "a plan through the stack": ask("plan", "consul-hosts"),
        "a pause of the stack": ask("pause", "audit"),
        "a refused event": stack.invoke("consul-hosts", about(dead)),
        "the stack's resume": ask("resume"),
        "an event": stack.invoke("consul-hosts", about(dead)),
        "the log": stack.logged(),
        "the bus": bus,
        "a sweep": stack.invoke("consul-hosts", sample("schedule")),
        "the webhook": posts,
        "the metrics": {name: [line["_aws"]["CloudWatchMetrics"] for line in stack.metrics(name)] for name in _METRICS},
    }


def reports(lab, cli):
    consul, dead, stopped = ConsulCluster(lab), lab.launch(), lab.launch()
    for host in (dead, stopped):
        consul.add(host, meta={"instance-id": host.id})
    dead.terminate()
    stopped.stop()
    consul.noticed(dead, stopped)
    return _masked(_from_the_command(consul, cli) | _from_a_stack(lab, consul, dead, cli))
