"""Whether every call that fitted a released signature still fits, and still means the same."""

import inspect
import pkgutil
from inspect import Parameter, Signature

from pydantic import BaseModel

from tests.compat import FIXTURES

NAMES = [line.partition("(")[0] for line in (FIXTURES / "python-api.txt").read_text().splitlines()]
"""Each module, and each `module:name`."""

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _default(value):
    """Only a plain value is part of the promise. `...` stands for any other."""
    return value if value is Parameter.empty or type(value) in (type(None), bool, int, float, str) else ...


def signature_of(name):
    """None for a module, and for a class that cannot be called or that takes an exception's arguments."""
    thing = pkgutil.resolve_name(name)
    if inspect.ismodule(thing) or getattr(thing, "_is_protocol", False):
        return None
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        # Its own signature names the fields only after its first use.
        defaults = {key: Parameter.empty if field.is_required() else ... for key, field in thing.model_fields.items()}
        return Signature([Parameter(key, Parameter.KEYWORD_ONLY, default=value) for key, value in defaults.items()])
    if inspect.isclass(thing) and issubclass(thing, Exception) and not inspect.isfunction(thing.__init__):
        return None
    parameters = inspect.signature(thing).parameters.values()
    return Signature([Parameter(p.name, p.kind, default=_default(p.default)) for p in parameters])


def parsed(text):
    """The reverse of `str(signature)`."""
    return inspect.signature(eval(f"lambda {text[1:-1]}: None"))


def _calls(signature):
    """The widest call by position, the widest by keyword, and the narrowest. Each argument is its own name."""
    named = [p for p in signature.parameters.values() if p.kind not in _VARIADIC]
    required = [p for p in named if p.default is Parameter.empty]
    only = [Parameter.POSITIONAL_ONLY]
    for given, by_position in ((named, [*only, Parameter.POSITIONAL_OR_KEYWORD]), (named, only), (required, only)):
        positional = [p.name for p in given if p.kind in by_position]
        yield positional, {p.name: p.name for p in given if p.name not in positional}


def breaks(old, new):
    found = []
    for positional, keywords in _calls(old):
        try:
            bound = new.bind(*positional, **keywords).arguments
        except TypeError as error:
            found.append(str(error))
        else:
            moved = [(name, value) for name, value in bound.items() if isinstance(value, str) and value != name]
            found += [f"{value!r} is now taken for {name!r}" for name, value in moved]
    for name, was in old.parameters.items():
        now = new.parameters.get(name)
        if was.kind in _VARIADIC and all(p.kind != was.kind for p in new.parameters.values()):
            found.append(f"it no longer takes {was}")
        elif now and was.default not in (..., Parameter.empty) and now.default != was.default:
            found.append(f"{was} is now {now}")
    return list(dict.fromkeys(found))
