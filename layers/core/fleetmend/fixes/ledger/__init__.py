"""ledger: binds a new instance to its nodes while both are alive."""

from fleetmend.moved import superseded_in

__getattr__ = superseded_in(__name__)
