"""The one way to run fixes, which the command and the functions share."""

from collections.abc import Sequence
from typing import Any

from fleetmend.app.commands import how_to_configure, with_flags
from fleetmend.app.modes import left_out_unless_named
from fleetmend.app.plugins import Unusable, build_plugin
from fleetmend.app.recorder import Recorder
from fleetmend.app.without_aws import LeftOut, lacks_aws, left_out, refuse_without_aws, sentence_about
from fleetmend.core.context import Context
from fleetmend.core.engine import Engine
from fleetmend.core.errors import NothingToRun, UsageError
from fleetmend.core.journal import Journal, reviewed_in
from fleetmend.core.model import Fix, Report, Request, Result
from fleetmend.core.spec import Spec
from fleetmend.fixes.registry import all_specs, installed, spec_of


def run_pass(context: Context, names: Sequence[str], request: Request, run: str, deadline: float) -> Report:
    """One pass of each named fix. With no name: those of the approved run, or else every sweep that fits."""
    context.run_id = run
    request, fixes = fixes_for(context, names, request)
    engine = Engine(context.config, context.store, deadline, context.clock, context.progress)
    return run_fixes(context, engine, request, fixes)


def fixes_for(context: Context, names: Sequence[str], request: Request) -> tuple[Request, list[Fix[Any]]]:
    """One for each fix and cluster, and the request that they answer: an approval takes over the reviewed run's."""
    if request.undo:  # These two are rare, so a function does not load them when it starts.
        from fleetmend.app.undo import build_undo

        fixes = build_undo(context, request)
    elif request.cancel:
        from fleetmend.app.cancel import build_cancel

        fixes = build_cancel(context, request, names)
    elif request.approve:
        request, fixes = _as_reviewed(context, names, request)
    elif names:
        fixes = _build(context, names, request)
    else:
        fixes = _sweeps(context, request)
    if not fixes:
        raise NothingToRun(NothingToRun.OPENING + _why_nothing(request, context))
    return request, fixes


def run_fixes(context: Context, engine: Engine, request: Request, fixes: Sequence[Fix[Any]]) -> Report:
    run = context.run_id
    recorder = Recorder(context.store, run, request, now=context.clock(), keep=context.config.retention)
    try:
        report = engine.run(run, request, fixes)
    finally:
        recorder.note_who_asked(fixes)
    recorder.note_results(report.results)
    for result in report.results:
        _complete_commands(result, context.flags)
    return report


def swept_by(request: Request, context: Context) -> list[Spec]:
    """The configured fixes that a request with no names asks for."""
    return [spec for spec in all_specs() if spec.sweeps_for(request) and spec.is_configured(context.config)]


def left_out_of(request: Request, context: Context) -> list[LeftOut]:
    """The configured fixes that a request with no names would run, but for their mode or for AWS."""
    by_mode = _left_out_by_mode(request, context)
    others = [spec for spec in swept_by(request, context) if spec.name not in by_mode]
    return [*by_mode.values(), *left_out(others, context)]


def _left_out_by_mode(request: Request, context: Context) -> dict[str, LeftOut]:
    found = (left_out_unless_named(spec.name, context.config, request.mode) for spec in swept_by(request, context))
    return {one["fix"]: one for one in found if one}


def _sweeps(context: Context, request: Request) -> list[Fix[Any]]:
    by_mode = _left_out_by_mode(request, context)
    specs = [spec for spec in swept_by(request, context) if spec.name not in by_mode]
    usable = [spec.name for spec in specs if not lacks_aws(spec, context)]
    if by_mode and not usable:
        raise NothingToRun(NothingToRun.OPENING + " ".join(map(sentence_about, left_out_of(request, context))))
    if specs and not usable:
        refuse_without_aws(specs[0], context)
    fixes = _build(context, usable, request)
    if not request.options():
        fixes += [Unusable(name, why) for name, why in installed().broken.items() if name in context.config.plugins]
    return fixes


def _as_reviewed(context: Context, names: Sequence[str], request: Request) -> tuple[Request, list[Fix[Any]]]:
    """An approval asks the question that the reviewed run asked, of the fixes and clusters that it asked."""
    assert request.approve
    heads = Journal(context.store).passes(request.approve)
    given = request.model_dump(exclude_defaults=True)
    own = {"mode": request.mode, "trigger": "person", "by": request.by}
    request = Request.model_validate(heads[0]["request"] | given | own)
    reviewed = reviewed_in(heads)
    fixes = _build(context, names or sorted({name for name, _ in reviewed}), request)
    return request, [fix for fix in fixes if (fix.name, fix.cluster) in reviewed or isinstance(fix, Unusable)]


def _build(context: Context, names: Sequence[str], request: Request) -> list[Fix[Any]]:
    fixes: list[Fix[Any]] = []
    for spec in map(spec_of, dict.fromkeys(names)):
        refuse_misuse(spec, context, request)
        if spec.is_plugin:
            fixes += build_plugin(spec, context, request)
        else:
            fixes += [fix for fix in spec.load().build(context, request) if request.cluster in (None, fix.cluster)]
    return fixes


def refuse_misuse(spec: Spec, context: Context, request: Request) -> None:
    if not_taken := spec.not_taken(request):
        raise UsageError(f"{spec.name} does not take {', '.join(not_taken)}")
    if spec.is_plugin and spec.name not in context.config.plugins:
        raise UsageError(f"{spec.name} is not turned on: add a section `{spec.name}` under `plugins` in the config")
    if not spec.is_configured(context.config):
        raise UsageError(f"{spec.name} has no cluster: add `{spec.systems[0]}` to the config")
    if context.config.accounts:  # With `accounts: []`, a call to AWS names the cause itself.
        refuse_without_aws(spec, context)
    for option in spec.options:
        option.value(request)  # Raises for a bad one, before any fix has run.


def _complete_commands(result: Result, flags: str) -> None:
    result.message = with_flags(result.message, flags)
    result.warnings = [with_flags(warning, flags) for warning in result.warnings]
    if result.work:
        result.work["waiting_for"] = with_flags(result.work["waiting_for"], flags)


def _why_nothing(request: Request, context: Context) -> str:
    if request.approve:
        return f"run {request.approve} has no target for this fix and cluster"
    if request.cluster:
        return f"no cluster is named {request.cluster!r}"
    if request.options():
        return f"no configured fix has a use for this {', '.join(sorted(request.options()))}"
    return f"no cluster is configured: {how_to_configure(context.settings)}"
