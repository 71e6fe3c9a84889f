"""The jobs that a roll has moved. It watches them to its end, because work can die on a new image after it starts."""

from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, wait_for
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.nomad.jobs import shortfall
from fleetmend.fixes.nomad.region import Host


def with_jobs_noted(state: RollState, seen: RollSeen) -> RollState:
    """Notes how the batch's jobs run before its drain. A later batch may raise a job's count, and never lowers it."""
    jobs = dict(state.jobs)
    is_first_look = state.least_load is None
    for job, (running, _) in seen.nomad.running.items():
        if is_first_look or job not in jobs:
            jobs[job] = max(running, jobs.get(job, 0))
    if not state.stopped:
        for rolled in state.groups:
            state = _with_system_jobs(state, seen, rolled)
    return state.changed(jobs=jobs)


def wait_for_jobs(state: RollState, seen: RollSeen) -> RollDecision | None:
    """None while all of them run. A roll that is backing out asks nothing of its replacements."""
    if short := shortfall(state.jobs, seen.nomad.running):
        why = f"waiting for {short[0]} to run elsewhere"
        lack = f"{', '.join(short[:3])} stays below its count"
    elif not state.stopped and (absent := _absent_system_job(state, seen)):
        job, group = absent
        why = f"waiting for {job} to run on a new host of {group}"
        lack = f"{job} runs on no new host of {group}"
    else:
        return None
    failure = f"work cannot be placed: {lack}"
    return wait_for(state, seen, "placement", limit=seen.settings.place_timeout, why=why, failure=failure)


def _with_system_jobs(state: RollState, seen: RollSeen, rolled: RolledGroup) -> RollState:
    """A job is pinned to its host if the group has or had other old hosts, and none of them ran it."""
    old = [host for host in seen.nomad.hosts(host.id for host in seen.outdated(rolled)) if host.ready]
    watched = set(rolled.system_jobs)
    has_others = len(old) > 1 or rolled.replaced > 0
    for job in sorted(seen.nomad.system_jobs.keys() - watched):
        hosts = [host for host in old if _runs(seen, host, job)]
        if not any(host.instance.id in state.batch for host in hosts):
            continue
        if len(hosts) == 1 and has_others:
            state = state.noting(f"of the old hosts only {hosts[0].name} ran {job}, so no new host had to run it")
        else:
            watched.add(job)
    return state.with_group(rolled.changed(system_jobs=sorted(watched)))


def _absent_system_job(state: RollState, seen: RollSeen) -> tuple[str, str] | None:
    """The job and the group. A replacement counts whatever its template is: a warm pool's may be an old one."""
    for rolled in state.groups:
        outdated = {host.id for host in seen.outdated(rolled)}
        going = (outdated & set(rolled.found)) | set(state.batch)
        new = seen.nomad.hosts(instance for instance in seen.groups[rolled.name].instances if instance not in going)
        for job in rolled.system_jobs:
            if new and job in seen.nomad.system_jobs and not any(_runs(seen, host, job) for host in new):
                return job, rolled.name
    return None


def _runs(seen: RollSeen, host: Host, job: str) -> bool:
    return bool(host.node and host.node["ID"] in seen.nomad.system_jobs[job])
