"""The released undo, which was one module for every fix."""

from typing import Any

from fleetmend.app.undo import build_undo
from fleetmend.core.context import Context
from fleetmend.core.model import Fix, Request


def build(context: Context, request: Request) -> list[Fix[Any]]:
    return build_undo(context, Request(undo=request.undo))
