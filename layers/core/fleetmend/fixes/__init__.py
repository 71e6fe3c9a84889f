"""One folder for each fix: what it does, and why. Begin with its `spec.py`, and then `fix.py`."""

from typing import TYPE_CHECKING

from fleetmend.moved import superseded_in

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)
