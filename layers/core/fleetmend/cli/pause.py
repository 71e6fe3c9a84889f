"""`pause` and `resume`. Each says what it did, where, and what is still paused."""

import time
from argparse import Namespace
from collections import defaultdict

from fleetmend.app import pausing
from fleetmend.app.pausing import pauses_in_force
from fleetmend.app.plugins import function_of
from fleetmend.app.recorder import SWEEPS
from fleetmend.app.status import this_command
from fleetmend.cli import render, render_status
from fleetmend.cli.place import Place
from fleetmend.core.errors import UsageError
from fleetmend.core.model import Request, Scope
from fleetmend.core.pauses import Pauses, what_is_paused
from fleetmend.core.values import nearest, validated
from fleetmend.core.wording import listed
from fleetmend.fixes.registry import all_names, stored_name_of
from fleetmend.store import state_path

LONGEST_REASON = 500
_ONLY_LOCAL = "A deployed stack is not affected. For that, add --stack and the stack's name."


def pause(args: Namespace, place: Place) -> int:
    fix, cluster = _selected(args)
    reason = (args.reason or " ".join(args.words)).strip()[:LONGEST_REASON]
    if not reason:
        raise UsageError('say why, for whoever meets the pause: fleetmend pause "network maintenance"')
    doubt = _check_that_it_would_hold(fix, cluster, place) if fix or cluster else ""
    pausing.pause(place.store, reason, by=place.caller(), now=time.time(), fix=fix, cluster=cluster)
    sentences = [f"Paused {what_is_paused(fix, cluster)}, {_where(place)}.", doubt]
    if not fix and reason in all_names():
        sentences.append(f"{reason} was taken as the reason. To pause only that fix, resume, and pause with --fix.")
    return _show(args, place, sentences)


def resume(args: Namespace, place: Place) -> int:
    fix, cluster = _selected(args)
    what, where = what_is_paused(fix, cluster), _where(place)
    if pausing.resume(place.store, by=place.caller(), now=time.time(), fix=fix, cluster=cluster):
        return _show(args, place, [f"Ended the pause of {what}, {where}."])
    missing = f"no pause was set for {what}" if fix or cluster else "there is no general pause"
    return _show(args, place, [f"Nothing was changed: {missing}, {where}."])


def _selected(args: Namespace) -> tuple[str, str]:
    """An empty value, as from a variable that is not set, must not stand for everything."""
    if args.fix is not None and not args.fix.strip():
        raise UsageError("--fix: has no value")
    cluster = validated(Request, {"cluster": args.cluster}, "arguments").cluster
    return (args.fix or "").strip(), cluster or ""


def _check_that_it_would_hold(fix: str, cluster: str, place: Place) -> str:
    """Raises for a pause that would stop nothing. What cannot be checked is returned, and the pause is set."""
    if fix and fix not in all_names() and not function_of(place.store, fix):
        raise UsageError(f"nothing was paused: unknown fix {fix[:40]!r}; {nearest(fix[:40], all_names())}")
    installation = place.stack.installation() if place.stack else None
    if installation and installation.is_an_earlier_release:
        raise UsageError(
            f"nothing was paused: the stack {installation.stack} runs an earlier release, which can only pause "
            "everything. Leave out --fix and --cluster"
        )
    if not cluster:
        return ""
    clusters_by_fix = _swept_clusters(place)
    for name, clusters in (installation or this_command(place.settings)).clusters.items():
        clusters_by_fix[name] |= set(clusters)
    known = clusters_by_fix[fix] if fix else set().union(*clusters_by_fix.values())
    if not known:
        return f"The name {cluster} could not be checked, because no config or sweep says which clusters there are."
    if cluster not in known:
        of_the_fix = f" of {fix}" if fix else ""
        names = listed(sorted(known), most=10)
        raise UsageError(f"nothing was paused: no cluster{of_the_fix} is named {cluster}. Known: {names}")
    return ""


def _swept_clusters(place: Place) -> dict[str, set[str]]:
    """The store knows them even if the config is broken, or is not the one that `serve` uses."""
    clusters: dict[str, set[str]] = defaultdict(set)
    for key, _ in place.store.scan(SWEEPS):
        fix, _slash, cluster = key.partition("/")
        clusters[fix].add(cluster)
    return clusters


def _where(place: Place) -> str:
    if place.stack:
        return f"in the stack {place.stack.name} ({place.stack.region})"
    if place.settings.table:
        return f"in the table {place.settings.table}"
    return f"in the local state file {state_path(place.settings).absolute()}"


def _show(args: Namespace, place: Place, sentences: list[str]) -> int:
    pauses = pauses_in_force(place.store, problems=[])
    if not place.stack and not place.settings.table:
        sentences.append(_ONLY_LOCAL)
    message = " ".join(filter(None, sentences))
    if args.json:
        reason = _reason_for(args, place)
        render.as_json({"paused": reason is not None, "reason": reason, "pauses": pauses, "message": message})
        return 0
    out = render.console()
    render.say(out, message)
    if not pauses:
        render.say(out, "Nothing is paused now.")
    render_status.pauses(pauses, out, place.flags)
    return 0


def _reason_for(args: Namespace, place: Place) -> str | None:
    """Why what the command has named is paused now. A wider pause counts too."""
    fix, cluster = _selected(args)
    return Pauses(place.store).reason(Scope(fix=stored_name_of(fix), clusters={cluster}))
