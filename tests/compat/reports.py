"""Everything that a program can read of one host's removal, by each way of asking."""

import json

from lab.consul import ConsulCluster
from lab.events import about
from lab.stack import Stack

_FREE = {"run", "time", "stack", "target", "host", "retry_after", "itemIdentifier"}
_FREE |= {"message", "evidence", "reason", "why", "detail", "remedy", "error"}
"""Fields whose wording or value may change. Only their type is promised."""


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


def _from_a_stack(lab, consul, dead):
    stack, bus = Stack(lab, {"consul": [consul.settings()]}), []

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
        "an event": stack.invoke("consul-hosts", about(dead)),
        "the log": stack.logged(),
        "the bus": bus,
        "the metrics": [stack.metrics(name)[0]["_aws"]["CloudWatchMetrics"] for name in ("Actions", "Failures")],
    }


def reports(lab, cli):
    consul, dead, stopped = ConsulCluster(lab), lab.launch(), lab.launch()
    for host in (dead, stopped):
        consul.add(host, meta={"instance-id": host.id})
    dead.terminate()
    stopped.stop()
    consul.noticed(dead, stopped)
    return _masked(_from_the_command(consul, cli) | _from_a_stack(lab, consul, dead))
