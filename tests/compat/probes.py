"""Finds the limits of a model's keys by trying values, since a schema does not show those of a duration."""

import copy

from pydantic import ValidationError

from fleetmend.aws.events import Console
from fleetmend.core.config import Config
from fleetmend.core.model import Request

MODELS = {"config": Config, "console event": Console, "stored request": Request}
_NUMBERS = (0, 0.5, 1, 15, 60, 100, 1000, 3600, 65535, 86400, 3650 * 86400)
_LENGTHS = (1, 20, 40, 63, 100, 200, 255, 1000)


def _others(value):
    """What else a user may have written in this value's place, by a short name."""
    if isinstance(value, str):
        return {f"{length} letters": "a" * length for length in _LENGTHS}
    if isinstance(value, list) and value:
        return {"a bare item": value[0]} | {f"{length} items": value[:1] * length for length in _LENGTHS}
    return {str(number): number for number in _NUMBERS} if type(value) in (int, float) else {}


def _places(holder, path=""):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield f"{path}/{key}", holder, key
        if isinstance(value, dict | list):
            yield from _places(value, f"{path}/{key}")


def _takes(model, document):
    try:
        model.model_validate(document)
    except ValidationError:
        return False
    return True


def accepted(model, document):
    """For each place in a valid document, the names of the other values that the model takes there."""
    document, found = copy.deepcopy(document), {}
    model.model_validate(document)
    for path, holder, key in list(_places(document)):
        usual, found[path] = holder[key], []
        for name, other in _others(usual).items():
            holder[key] = other
            if _takes(model, document):
                found[path].append(name)
        holder[key] = usual
    return found
