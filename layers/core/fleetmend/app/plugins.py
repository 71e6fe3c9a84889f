"""Stands between a plugin and the rest, so that its mistakes fail its own pass and nothing else.

This catches slips. A plugin runs in fleetmend's process, and nothing here could stop one that meant harm.
"""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.config import Config
from fleetmend.core.context import Context
from fleetmend.core.errors import FleetmendError, UsageError, explain
from fleetmend.core.model import Action, Fix, Outcome, Plan, Request
from fleetmend.core.spec import Spec
from fleetmend.core.state import Cell, Store
from fleetmend.core.values import validated


class PluginError(FleetmendError):
    """A plugin's code did not do what the API asks of it."""


class _Returned(BaseModel):
    """Checks the types of what a plugin returns, which nothing else would before it is on record."""

    model_config = ConfigDict(defer_build=True)

    plan: Plan | None = None
    outcomes: list[Outcome] = []
    finding: Finding | None = None


@contextmanager
def plugin_code() -> Iterator[None]:
    """What it prints stays out of a report, and its `sys.exit` does not end the command."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit:
        raise PluginError("the plugin called sys.exit") from None


class PluginFix(Fix[Any]):
    """A plugin's fix as the engine gets it. Of the ways round a guard that workflows have, it has none."""

    def __init__(self, name: str, fix: Fix[Any]) -> None:
        if not isinstance(fix, Fix) or getattr(fix, "name", None) != name:
            raise PluginError(f"`build` must return a list of fixes, and each must have the name {name!r}")
        if not (isinstance(fix.cluster, str) and fix.cluster):
            raise PluginError("a fix must give the name of its cluster to `Fix.__init__`")
        self.name, self.cluster, self._fix = name, fix.cluster, fix
        self.lease, self.raft_lease = fix.lease, fix.raft_lease

    def batch_size(self, action: str) -> int:
        with plugin_code():
            return max(self._fix.batch_size(action), 1)

    def observe(self) -> Any:
        with plugin_code():
            return self._fix.observe()

    def plan(self, seen: Any) -> Plan:
        with plugin_code():
            returned = self._fix.plan(seen)
        if not isinstance(returned, Plan):
            raise PluginError("`plan` must return a Plan")
        plan = validated(_Returned, {"plan": asdict(returned)}, "the plugin's plan").plan
        assert plan
        json.dumps([action.data for action in plan.actions])  # It could not be stored as the copy.
        return replace(plan, actions=[_for_the_engine(action, plan) for action in plan.actions], despite_pause=False)

    def apply(self, actions: Sequence[Action]) -> Sequence[Outcome]:
        with plugin_code():  # If `apply` is a generator, its code runs while the outcomes are checked.
            returned = self._fix.apply(actions)
            outcomes = validated(_Returned, {"outcomes": returned}, "what the plugin's `apply` returned").outcomes
        if any(outcome.state in ("planned", "unknown") for outcome in outcomes):
            raise PluginError("`apply` must give each action the state done, kept, waiting, refused or failed")
        return outcomes


def _for_the_engine(action: Action, plan: Plan) -> Action:
    """What the plugin holds back stays held back. None of its actions is `quiet`, which would need no approval."""
    if action.outcome not in ("planned", "waiting", "refused", "kept"):
        raise PluginError(f"an action in a plan cannot be {action.outcome} yet")
    if action.outcome == "planned" and plan.status in ("refused", "failed"):
        action = replace(action, outcome="refused", detail=plan.message)
    return replace(action, quiet=False)


class Unusable(Fix[None]):
    """Takes the place of a plugin that cannot run, so that the report and the audit record say why.

    Its clusters are unknown, so its own has no name, and it answers for any.
    """

    def __init__(self, name: str, why: str) -> None:
        super().__init__("plugin", "")
        self.name, self.lease, self._why = name, f"plugin/{name}", why

    def observe(self) -> None:
        return None

    def plan(self, seen: None) -> Plan:
        return Plan().end("failed", self._why)

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        return []


def build_plugin(spec: Spec, context: Context, request: Request) -> Sequence[Fix[Any]]:
    try:
        with plugin_code():
            _read_section(spec, context.config)
            fixes = [PluginFix(spec.name, fix) for fix in spec.load().build(context, request)]
    except Exception as error:
        return [Unusable(spec.name, explain(error))]
    if context.settings.function:
        _function_record(context.store, spec.name).change(lambda _: context.settings.function)
    return [fix for fix in fixes if request.cluster in (None, fix.cluster)]


def function_of(store: Store, plugin: str) -> str | None:
    """The Lambda function that last ran a plugin on this store. It may be another stack's."""
    name: str | None = _function_record(store, plugin).read()
    return name


def _function_record(store: Store, plugin: str) -> Cell:
    return Cell(store, "function", plugin)


def objection_to_section(spec: Spec, config: Config) -> str:
    try:
        with plugin_code():
            _read_section(spec, config)
    except Exception as error:
        return explain(error)
    return ""


def _read_section(spec: Spec, config: Config) -> None:
    if spec.config:
        config.section(spec.name, spec.config)


class PluginExaminer:
    """The doctor as a plugin's checks get it. A text that a probe returns is not shown: it may be a token."""

    def __init__(self, doctor: Examiner) -> None:
        self._doctor, self.context = doctor, doctor.context

    def check(self, subject: str, name: str, probe: Callable[[], object]) -> bool:
        def finding() -> Finding | None:
            answer = probe()
            if isinstance(answer, Finding):
                return validated(_Returned, {"finding": answer}, "the plugin's probe").finding
            if answer is False:
                raise UsageError("the probe returned False")
            return None

        return self._doctor.check(str(subject), str(name), finding)
