"""Whether the jobs of a host that is leaving still run. A job is named `namespace/id`."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fleetmend.core.model import Json
from fleetmend.fixes.nomad.region import Host
from fleetmend.systems.calls import each
from fleetmend.systems.nomad import Nomad

JobCounts = Mapping[str, tuple[int, int]]
"""For each service job: how many of its allocations run, and how many it asks for."""


class Job(NamedTuple):
    """A job that has not been stopped."""

    spec: Json
    running: list[Json]
    """Its allocations that run, and that Nomad does not mean to stop."""

    @property
    def wanted(self) -> int:
        return sum(group["Count"] for group in self.spec["TaskGroups"])


def jobs_on(hosts: Sequence[Host]) -> list[str]:
    jobs = {(found["Namespace"], found["JobID"]) for host in hosts for found in host.allocations}
    return ["/".join(job) for job in sorted(jobs)]


def read_jobs(nomad: Nomad, jobs: Collection[str], *, types: Collection[str]) -> dict[str, Job]:
    """It leaves out a job that is gone, is stopped, or has another type."""

    def read(job: str) -> Job | None:
        namespace, _, name = job.partition("/")
        spec = nomad.job(namespace, name)
        if not spec or spec["Stop"] or spec["Type"] not in types:
            return None
        return Job(spec, running=list(filter(_runs_and_stays, nomad.allocations_of(namespace, name))))

    return {name: job for name, job in zip(jobs, each(read, jobs), strict=True) if job}


def service_counts(nomad: Nomad, jobs: Collection[str]) -> dict[str, tuple[int, int]]:
    return {name: (len(job.running), job.wanted) for name, job in read_jobs(nomad, jobs, types=["service"]).items()}


def shortfall(before: Mapping[str, int], now: JobCounts) -> list[str]:
    """The jobs that run fewer allocations than they did, and than they ask for."""
    return [job for job, (running, wanted) in now.items() if running < min(before.get(job, 0), wanted)]


def _runs_and_stays(allocation: Json) -> bool:
    return bool(allocation["ClientStatus"] == "running" and allocation["DesiredStatus"] == "run")
