"""`fleetmend undo RUN`: builds the fixes that restore what a run removed, or that say why they cannot."""

from collections import defaultdict
from importlib import import_module
from typing import Any

from fleetmend.core.context import Context
from fleetmend.core.errors import UsageError
from fleetmend.core.journal import Journal, PassHead
from fleetmend.core.model import Fix, Request
from fleetmend.fixes.registry import find
from fleetmend.fixes.shared.undo import BaseUndo


def build_undo(context: Context, request: Request) -> list[Fix[Any]]:
    """One for each fix and cluster of the run."""
    if others := request.model_dump(exclude_defaults=True).keys() - {"mode", "cluster", "undo", "by"}:
        raise UsageError(f"undo does not take {', '.join(sorted(others))}")
    journal = Journal(context.store)
    passes: dict[tuple[str, str], list[PassHead]] = defaultdict(list)
    for head in journal.passes(request.undo or ""):
        if request.cluster in (None, head["cluster"]):
            passes[head["fix"], head["cluster"]].append(head)
    fixes: list[Fix[Any]] = []
    for (name, _), heads in passes.items():
        spec = find(name)
        if spec and spec.undo:
            fixes.append(import_module(spec.undo).build_undo(context, heads))
        else:
            fixes.append(BaseUndo(heads, journal, spec.cannot_undo if spec else {}))
    return fixes
