"""The doctor's checks of each etcd cluster's seats."""

from collections.abc import Collection

from fleetmend.core.checks import Examiner


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    """The need `removal` is for freeing a seat, and `leaving` for handing over the leadership."""
