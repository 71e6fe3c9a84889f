"""An upgrade: the store is filled as the release left it, and today's code goes on from there."""

import json

import pytest

from lab.aws.stack import Stack
from lab.process import until
from tests.compat import released, stored


class Upgrade:
    """Today's code on the state that the release left: as the command on SQLite, or as a stack on DynamoDB."""

    def __init__(self, store, lab, cli):
        self.store, self.lab, self.cli = store, lab, cli
        self.stack = self.fixture = None
        self.actions = set()
        """The name of each kind of action that today's code has taken."""

    def deploy(self, config):
        self.cli.config = config
        if self.store == "dynamodb":
            self.stack = Stack(self.lab, config)
            self.cli.env["FLEETMEND_TABLE"] = self.stack.table

    def open(self, name, config, identities, age=0):
        """The fixture is `age` seconds old, and about the hosts with these identities."""
        self.deploy(config)
        self.fixture = stored.moved(name, identities | {"stack": self.stack.name if self.stack else "fleetmend"}, age)
        self.write(list(map(stored.encoded, self.fixture["items"])))

    def write(self, items):
        if self.stack:
            stored.write_table(self.lab.cloud.client("dynamodb"), self.stack.table, items)
        else:
            stored.write_sqlite(self.cli.state, items)

    def go_on(self, *arguments):
        """Returns the workflow's last result. A person repeats the command; in a stack, the execution is running."""
        if self.stack:
            self._run_execution()
            results = self.stack.logged()
        else:
            results = self.cli("apply", *arguments, "--timeout", "2m").report["results"]
            assert len(results) == 1
        self.actions |= {row["action"] for result in results for row in result["actions"] if row["outcome"] == "done"}
        return results[-1]

    def invoke(self, fix, event):
        """One pass of the fix's handler, in apply mode."""
        path = self.cli.directory / "event.json"
        path.write_text(json.dumps(event))
        self.cli.env["FLEETMEND_MODE"] = "apply"
        return self.cli("invoke", fix, path)

    def _run_execution(self):
        """An execution keeps the definition that it began with."""
        machines = self.lab.cloud.client("stepfunctions")
        assert self.stack.machine
        machine = machines.create_state_machine(
            name=f"{self.stack.name}-released",
            definition=json.dumps(released("template")["machine"]),
            roleArn=self.stack.template.arn("MachineRole"),
        )["stateMachineArn"]
        started = machines.start_execution(stateMachineArn=machine, input=json.dumps(self.fixture["execution"]))

        def ended():
            return machines.describe_execution(executionArn=started["executionArn"])["status"] != "RUNNING"

        until(ended, "the released execution", 120)
        self.stack.finished()
        assert self.stack.logged(), "the function never took a step of the released execution"


in_sqlite = pytest.mark.parametrize("upgrade", ["sqlite"], indirect=True)
in_dynamodb = pytest.mark.parametrize("upgrade", ["dynamodb"], indirect=True)
"""A long upgrade runs in one store. The short ones, which run in both, show that the two hold the same."""
