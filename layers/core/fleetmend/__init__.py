"""Repairs what routine infrastructure events leave broken."""

from fleetmend import moved

moved.install()
