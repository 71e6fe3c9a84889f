"""The one way to run fixes, which the command and the functions share."""

import logging
from collections.abc import Sequence
from typing import Any

from fleetmend.app.cancel import build_cancel
from fleetmend.app.commands import with_flags
from fleetmend.app.recorder import Recorder
from fleetmend.app.undo import build_undo
from fleetmend.core.context import Context
from fleetmend.core.engine import Engine
from fleetmend.core.errors import FleetmendError, NothingToRun, UsageError, explain
from fleetmend.core.journal import Journal
from fleetmend.core.model import Fix, Report, Request, Result
from fleetmend.core.spec import Spec
from fleetmend.fixes.registry import all_specs, installed, spec_of

log = logging.getLogger("fleetmend")


def run_pass(context: Context, names: Sequence[str], request: Request, run: str, deadline: float) -> Report:
    """One pass of each named fix. With no name: those of the approved run, or else every sweep that fits."""
    context.run_id = run
    unusable: list[Result] = []
    if request.undo:
        fixes = build_undo(context, request)
    elif request.cancel:
        fixes = build_cancel(context, request, names)
    elif request.approve:
        request, fixes = _as_reviewed(context, names, request, unusable)
    elif names:
        fixes = _build(context, names, request, unusable)
    else:
        fixes = _sweeps(context, request, unusable)
    if not fixes and not unusable:
        raise NothingToRun(NothingToRun.OPENING + _why_nothing(request))

    recorder = Recorder(context.store, run, request, now=context.clock(), keep=context.config.retention)
    engine = Engine(context.config, context.store, deadline, context.clock, context.progress)
    try:
        report = engine.run(run, request, fixes)
    finally:
        recorder.note_who_asked(fixes)
    recorder.note_results(report.results)
    report.results += unusable
    for result in report.results:
        _complete_commands(result, context.flags)
    return report


def _sweeps(context: Context, request: Request, unusable: list[Result]) -> list[Fix[Any]]:
    if not request.options():
        broken = {name: why for name, why in installed().broken.items() if name in context.config.plugins}
        unusable += [Result(name, "", status="failed", message=why) for name, why in broken.items()]
    names = [spec.name for spec in all_specs() if spec.sweeps_for(request) and spec.is_configured(context.config)]
    return _build(context, names, request, unusable)


def _as_reviewed(
    context: Context, names: Sequence[str], request: Request, unusable: list[Result]
) -> tuple[Request, list[Fix[Any]]]:
    """An approval asks the question that the reviewed run asked, of the fixes and clusters that it asked."""
    assert request.approve
    heads = Journal(context.store).passes(request.approve)
    given = request.model_dump(exclude_defaults=True)
    own = {"mode": request.mode, "trigger": "person", "by": request.by}
    request = Request.model_validate(heads[0]["request"] | given | own)
    reviewed = {(head["fix"], head["cluster"]) for head in heads}
    fixes = _build(context, names or sorted({name for name, _ in reviewed}), request, unusable)
    return request, [fix for fix in fixes if (fix.name, fix.cluster) in reviewed]


def _build(context: Context, names: Sequence[str], request: Request, unusable: list[Result]) -> list[Fix[Any]]:
    """A fix that crashes while it is built gets a result in `unusable`, and does not stop the others."""
    fixes: list[Fix[Any]] = []
    for spec in map(spec_of, dict.fromkeys(names)):
        _refuse_misuse(spec, context, request)
        try:
            fixes += _build_one(spec, context, request)
        except FleetmendError:
            raise
        except Exception as error:
            log.exception("%s could not be built", spec.name)
            unusable.append(Result(spec.name, "", status="failed", message=explain(error)))
    return fixes


def _refuse_misuse(spec: Spec, context: Context, request: Request) -> None:
    if not_taken := spec.not_taken(request):
        raise UsageError(f"{spec.name} does not take {', '.join(not_taken)}")
    if spec.config and spec.name not in context.config.plugins:
        raise UsageError(f"{spec.name} is not turned on: add a section `{spec.name}` under `plugins` in the config")
    if not spec.is_configured(context.config):
        raise UsageError(f"{spec.name} has no cluster: add `{spec.systems[0]}` to the config")
    for option in spec.options:
        option.value(request)  # Raises for a bad one, before any fix has run.


def _build_one(spec: Spec, context: Context, request: Request) -> list[Fix[Any]]:
    built = list(spec.load().build(context, request))
    # The cap, approvals and the record go by a fix's own name.
    if any(fix.name != spec.name for fix in built):
        raise TypeError(f"each fix that {spec.module} builds must have the name {spec.name!r}")
    return [fix for fix in built if request.cluster in (None, fix.cluster)]


def _complete_commands(result: Result, flags: str) -> None:
    result.message = with_flags(result.message, flags)
    result.warnings = [with_flags(warning, flags) for warning in result.warnings]
    if result.work:
        result.work["waiting_for"] = with_flags(result.work["waiting_for"], flags)


def _why_nothing(request: Request) -> str:
    if request.approve:
        return f"run {request.approve} has no target for this fix and cluster"
    if request.cluster:
        return f"no cluster is named {request.cluster!r}"
    if request.options():
        return f"no configured fix has a use for this {', '.join(sorted(request.options()))}"
    return "no cluster is configured: set CONSUL_HTTP_ADDR or NOMAD_ADDR, or pass --config"
