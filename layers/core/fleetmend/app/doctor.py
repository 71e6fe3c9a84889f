"""`fleetmend doctor`: tries what each fix needs, from where it runs, and changes nothing in a cluster."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Literal, NotRequired, TypedDict

from fleetmend.app.commands import cancel_command, how_to_configure, with_flags
from fleetmend.app.notifications import webhook_url
from fleetmend.app.pausing import pauses_in_force, resume_command, sentence_about_pause
from fleetmend.app.plugins import PluginExaminer, objection_to_section, plugin_code
from fleetmend.app.remedies import remedy
from fleetmend.app.summary import title_of
from fleetmend.app.unfinished import described, running
from fleetmend.app.without_aws import lacks_aws, left_out, refuse_without_aws
from fleetmend.core.checks import Finding
from fleetmend.core.context import Context
from fleetmend.core.errors import FleetmendError, UsageError, explain
from fleetmend.core.spec import Spec
from fleetmend.core.state import Cell
from fleetmend.fixes.registry import all_specs, find, installed, spec_of
from fleetmend.store import state_path

_NOT_ON_EC2 = Finding("ok", "it works only on EC2, and the config says that no host is there")


class CheckRow(TypedDict):
    """A `Finding` in its public form, with what was checked."""

    subject: str
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str
    function: NotRequired[str]
    """The function of a stack that made the check. Its name and a colon also begin the subject."""
    seconds: NotRequired[float]
    """How long this hop of a probe took."""


class DoctorAnswer(TypedDict):
    """Every check. One that failed fails the whole; a warning does not."""

    status: Literal["done", "failed"]
    checks: Sequence[CheckRow]
    not_proven: NotRequired[Sequence[str]]
    """What even `--deep` cannot show."""


def summary(checks: Sequence[CheckRow]) -> DoctorAnswer:
    failed = any(check["status"] == "failed" for check in checks)
    return DoctorAnswer(status="failed" if failed else "done", checks=checks)


def row(subject: str, check: str, finding: Finding, *, seconds: float | None = None) -> CheckRow:
    status, detail, advice = finding  # Released programs pass a plain tuple.
    made = CheckRow(subject=subject, check=check, status=status, detail=detail, remedy=advice)
    if seconds is not None:
        made["seconds"] = round(seconds, 3)
    return made


def failure(error: FleetmendError, *, subject: str = "") -> Finding:
    return Finding("failed", str(error), remedy(error, subject=subject))


class Doctor:
    """Runs the checks that the specs name, and collects a row for each in `checks`."""

    def __init__(self, context: Context, names: Sequence[str]) -> None:
        """With no names, it looks at every configured fix, and at the plugins."""
        self.context = context
        self.checks: list[CheckRow] = []
        self._asked = [spec_of(name) for name in names] or all_specs()
        configured = [spec for spec in self._asked if spec.is_configured(context.config)]
        for spec in configured if names else ():
            refuse_without_aws(spec, context)
        self._left_out = left_out(configured, context)
        self._specs = [spec for spec in configured if not lacks_aws(spec, context)]
        self.names = [spec.name for spec in self._specs]
        self._missing_plugins = {} if names else _missing_plugins(context)
        if not configured and not self._missing_plugins:
            raise UsageError(f"nothing is configured for this: {how_to_configure(context.settings)}")

    def check(self, subject: str, name: str, probe: Callable[[], object]) -> bool:
        try:
            finding = _as_finding(probe())
        except FleetmendError as error:
            finding = failure(error, subject=subject)
        self._report(subject, name, finding)
        return finding.status != "failed"

    def any_of(self, *names: str) -> bool:
        return bool(set(names) & set(self.names))

    def examine(self) -> None:
        if self.check("state", "store", self._store):
            self._unfinished_work()
        for name, finding in self._missing_plugins.items():
            self._report(f"plugin {name}", "installed", finding)
        stack_has_its_own = self.context.settings.webhook and self.context.settings.topic
        if self.context.config.notify.webhook and not stack_has_its_own:
            self.check("notify", "webhook", self._webhook)
        for one in self._left_out:
            no_aws = Finding("warning", "AWS is needed, and none is set up", one["remedy"])
            self._report(one["fix"], "left out", no_aws if self.context.config.accounts else _NOT_ON_EC2)
        needs: dict[str, set[str]] = defaultdict(set)
        for spec in (spec for spec in self._specs if not spec.is_plugin):
            for check in spec.checks:
                needs[check.examine].update(check.needs)
        for examine, needed in needs.items():
            resolve_name(examine)(self, needed)
        for spec in (spec for spec in self._specs if spec.is_plugin):
            self._plugin(spec)

    def _plugin(self, spec: Spec) -> None:
        subject = f"plugin {spec.name}"
        if objection := objection_to_section(spec, self.context.config):
            self._report(subject, "config", Finding("failed", objection, "correct its section under `plugins`"))
            return
        self._report(subject, "config", Finding("ok"))
        for check in spec.checks:
            try:
                with plugin_code():
                    resolve_name(check.examine)(PluginExaminer(self), set(check.needs))
            except Exception as error:
                self._report(subject, check.examine, Finding("failed", explain(error), "correct that package"))

    def _report(self, subject: str, name: str, finding: Finding) -> None:
        self.checks.append(row(subject, name, finding._replace(remedy=with_flags(finding.remedy, self.context.flags))))

    def _store(self) -> Finding:
        cell = Cell(self.context.store, "doctor", secrets.token_hex(8))
        cell.write(True, self.context.clock() + 60)
        list(self.context.store.scan("doctor"))
        cell.change(lambda _: None)
        if pauses := pauses_in_force(self.context.store, problems=[]):
            resume = resume_command(pauses[0]["fix"], pauses[0]["cluster"])
            return Finding("warning", "; ".join(map(sentence_about_pause, pauses)), resume)
        settings = self.context.settings
        return Finding("ok", settings.table or str(state_path(settings)))

    def _webhook(self) -> Finding:
        webhook_url(self.context.references, self.context.config.notify.webhook)
        return Finding("ok", "its URL can be read; nothing was sent")

    def _unfinished_work(self) -> None:
        damaged: list[str] = []
        for work in running(self.context.store, damaged, [spec.name for spec in self._asked]):
            detail = with_flags(described(work), self.context.flags)
            advice = f"let it end, or cancel it: {cancel_command(work['run'])}"
            self._report(title_of(work["fix"], work["cluster"]), "unfinished work", Finding("warning", detail, advice))
        for problem in damaged:
            advice = "see what that work has left in the cluster, then delete its record from the store"
            self._report("state", "stored work", Finding("failed", problem, advice))


def _as_finding(answer: object) -> Finding:
    if isinstance(answer, tuple):
        return Finding(*answer)
    return Finding("ok", answer if isinstance(answer, str) else "")


def _missing_plugins(context: Context) -> dict[str, Finding]:
    absent = Finding(
        "warning", "it has a section in the config, but is not installed here", "install it, or check its name"
    )
    findings = {name: absent for name in context.config.plugins if find(name) is None}
    for name, why in installed().broken.items():
        findings[name] = Finding("failed", why, "correct that package, or uninstall it")
    return findings
