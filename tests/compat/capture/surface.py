"""Captures what the release accepts: calls, command lines, configs, events and template parameters."""

import json
import shlex
import subprocess
import tomllib
from unittest import mock

from pydantic import BaseModel

from fleetmend.aws.events import Console, request_for
from fleetmend.cli.arguments import parser
from fleetmend.core.config import Config
from fleetmend.core.config_source import read_config
from fleetmend.fixes import FIXES
from lab import ROOT
from lab.aws.stack import matching_rules
from lab.aws.template import EVERYTHING, Template, transformed
from tests.compat import RELEASE
from tests.compat.capture import save
from tests.compat.compare import limits, plain
from tests.compat.effects import SWITCHES, effects
from tests.compat.probes import MODELS, accepted
from tests.compat.signatures import NAMES, signature_of

NOW, ID, RUN = 1_800_000_000, "i-0123456789abcdef0", "20260131T120000Z-0a1b2c3d"
_SHARED = "--config fleetmend.yaml --stack prod --json"
_RUN = (
    f"{' '.join(FIXES)} --instance-id {ID} --instance-id i-0123abcd --cluster prod --service web --service api "
    f"--critical-for 1h30m --group servers --group clients --approve {RUN} --timeout 90s"
)
_BARE = ["plan", "apply", f"undo {RUN}", "invoke ledger -", "pause", "resume", "doctor", "history", "schema", "demo"]
COMMAND_LINES = [
    *_BARE,
    *(f"{line} {_SHARED}" for line in _BARE),
    f"{_SHARED} plan",
    f"plan {_RUN}",
    f"apply {_RUN}",
    "pause network maintenance",
    "pause --reason 'network maintenance'",
    "doctor consul-hosts salt-wake",
    f"history {RUN} --host web --cluster prod --since 2026-01-31 --until 2h --limit 0",
    f"history --instance-id {ID}",
    *(f"history --fix {fix}" for fix in (*FIXES, "undo")),
    "demo hosts etcd",
]
VARIABLES = {
    "Consul's and Nomad's variables": """
        CONSUL_HTTP_ADDR=consul:1 CONSUL_HTTP_TOKEN=a CONSUL_CACERT=b CONSUL_CLIENT_CERT=c CONSUL_CLIENT_KEY=d
        CONSUL_TLS_SERVER_NAME=e CONSUL_HTTP_SSL_VERIFY=false CONSUL_NAMESPACE=f CONSUL_PARTITION=g
        NOMAD_ADDR=nomad NOMAD_TOKEN=h NOMAD_MANAGEMENT_TOKEN=i NOMAD_REGION=j NOMAD_CACERT=k NOMAD_CLIENT_CERT=l
        NOMAD_CLIENT_KEY=m NOMAD_TLS_SERVER_NAME=n NOMAD_SKIP_VERIFY=1""",
    "a token file": "CONSUL_HTTP_ADDR=consul:1 CONSUL_HTTP_SSL=true CONSUL_HTTP_TOKEN_FILE=/token",
    "a stack's variables": "FLEETMEND_SALT=true FLEETMEND_STACK=prod",
    "a local Salt master": "FLEETMEND_SALT=local",
}
DEFAULTS = """
consul: [{address: consul, kubernetes: {in_cluster: true}}]
nomad: [{address: nomad}]
etcd: [{files: {cert: /c, key: /k, ca: /a}}]
salt: [{}]
"""
CONSOLE = {"console-cluster": {"cluster": "prod"}, "console-undo": {"undo": RUN}}
"""The keys that no sample has."""
PARAMETERS = {
    "Mode": "apply",
    "Config": "ssm:/fleetmend/config",
    "FilesBucket": "our-files",
    "Schedule": "cron(0/7 * * * ? *)",
    "WorkflowSchedule": "rate(41 minutes)",
    "EksClusters": "our-eks-*",
    "NomadManagementToken": "ssm:/our/management/token",
    "NomadManagementSecretPrefix": "our/management",
    "NomadHookName": "our_hook",
    "NomadGroups": "our.groups-*",
    "EtcdBucket": "our-certificates",
    "EtcdPrefix": "our/etcd/",
    "EtcdCertificates": EVERYTHING["EtcdCertificates"],
    "OtherAccounts": "444455556666",
    "ReadRoleName": "our-reader",
    "SubnetIds": "subnet-0123abcd",
    "SecurityGroupIds": "sg-0123abcd",
    "Email": "on-call@example.com",
    "Webhook": "secret:fleetmend/webhook",
    "SweepAlarmSeconds": "86340",
    "LogRetentionDays": "731",
} | {
    f"{system.title()}{name}": value.format(system)
    for system in ("consul", "nomad")
    for name, value in {
        "Address": "https://{}.internal:8443",
        "Token": "secret:our/{}/token",
        "CaCert": "ssm:/our/{}/ca",
        "ClientCert": "ssm:/our/{}/cert",
        "ClientKey": "secret:our/{}/key",
        "ServerName": "server.dc1.{}",
        "SecretPrefix": "our/{}",
    }.items()
}
"""A value that can be told from all others, for each parameter but the switches."""


def _git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True, text=True).stdout


def _command_lines():
    (commands,) = parser()._subparsers._group_actions
    for name, command in commands.choices.items():
        used = {word for line in COMMAND_LINES if line.startswith(name) for word in line.split()}
        assert command._option_string_actions.keys() - used == {"-h", "--help"}, name
    with mock.patch("time.time", lambda: NOW):
        return {"now": NOW, "lines": {line: vars(parser().parse_args(shlex.split(line))) for line in COMMAND_LINES}}


def _keys_set(value, path=""):
    yield path
    if isinstance(value, BaseModel):
        for name in value.model_fields_set:
            yield from _keys_set(getattr(value, name), f"{path}/{name}")
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _keys_set(item, path)


def _configs():
    texts = {
        "every key": (ROOT / "tests/compat/capture/every-key.yaml").read_text(),
        "the defaults": DEFAULTS,
        "the sample": _git("show", f"{RELEASE}:samplecfg/fleetmend.yaml"),
    }
    assert set(_keys_set(read_config(texts["every key"], {}))) == limits(Config.model_json_schema()).keys()
    cases = {name: {"text": text, "environ": {}} for name, text in texts.items()}
    for name, pairs in VARIABLES.items():
        cases[name] = {"text": "", "environ": dict(pair.split("=") for pair in pairs.split())}
    return {name: case | {"config": plain(read_config(**case))} for name, case in cases.items()}


def _probes():
    config = read_config((ROOT / "tests/compat/capture/every-key.yaml").read_text(), {})
    shared = {"cluster": "prod", "critical_for": 60}
    documents = {
        "config": plain(config),
        "console event": shared | {"instance_id": [ID], "service": ["web"], "group": ["clients"]},
        "stored request": shared | {"instance_ids": [ID], "services": ["web"], "groups": ["clients"]},
    }
    found = {name: accepted(MODELS[name], document) for name, document in documents.items()}
    return {
        name: {"document": document, "takes": {path: ", ".join(names) for path, names in found[name].items() if names}}
        for name, document in documents.items()
    }


def _events():
    paths = _git("ls-tree", "--name-only", RELEASE, "events/").split()
    events = {path[len("events/") : -len(".json")]: json.loads(_git("show", f"{RELEASE}:{path}")) for path in paths}
    events |= CONSOLE
    assert {key for name in events if name.startswith("console-") for key in events[name]} == set(Console.model_fields)
    del events["console-doctor"], events["sqs-batch"]  # The handler takes these itself. The reports cover them.
    template, cases = Template(EVERYTHING), {}
    for name, event in events.items():
        routed = sorted({to["Id"] for rule in matching_rules(template, event).values() for to in rule["Targets"]})
        fixes = routed
        if name.startswith("console-"):
            options = request_for("ledger", event, "plan").options() - {"undo"}
            fixes = [fix for fix, kind in FIXES.items() if options <= set(kind.options)]
        requests = {fix: plain(request_for(fix, event, "apply")) for fix in fixes}
        cases[name] = {"event": event, "routed to": routed, "requests": requests}
    return cases


def _template():
    source, template = transformed(), Template(EVERYTHING)
    samconfig = tomllib.loads(_git("show", f"{RELEASE}:samplecfg/samconfig.toml"))["default"]["deploy"]["parameters"]
    named = ("AWS::Lambda::Function", "AWS::StepFunctions::StateMachine", "AWS::SSM::Document")
    named += ("AWS::SQS::Queue", "AWS::SNS::Topic")
    arrived = effects(PARAMETERS)
    assert source["Parameters"].keys() - PARAMETERS.keys() == SWITCHES.keys()
    assert all(arrived.values()), arrived
    return {
        "parameters": {
            name: {key: value for key, value in spec.items() if key != "Description"}
            for name, spec in source["Parameters"].items()
        },
        "deployments": {
            "everything": EVERYTHING,
            "distinct values": PARAMETERS,
            "the sample": dict(pair.split("=") for pair in samconfig["parameter_overrides"]),
        },
        "effects": arrived,
        "outputs": template.outputs,
        "names": {logical: template.physical(logical) for kind in named for logical in template.of_type(kind)},
        "table": source["Resources"]["Table"],
        "machine": template.resources["Machine"]["Definition"],
        "machine may invoke": template.policies("MachineRole")["MachineRole"][0]["Resource"],
        "etcd script": template.resources["EtcdDocument"]["Content"]["mainSteps"][0]["inputs"]["runCommand"][0],
    }


def capture():
    save("signatures", {name: str(found) for name in NAMES if (found := signature_of(name)) is not None})
    save("command-lines", _command_lines())
    save("configs", _configs())
    save("schema", Config.model_json_schema())
    save("probes", _probes())
    save("events", _events())
    save("template", _template())
