"""What a user would lose between a released value and today's. New keys are never a loss."""

import json

from pydantic import BaseModel, SecretStr


def plain(value):
    """As JSON would hold it, with secrets in the clear."""

    def convert(thing):
        if isinstance(thing, BaseModel):
            return dict(thing)
        return thing.get_secret_value() if isinstance(thing, SecretStr) else str(thing)

    return json.loads(json.dumps(value, default=convert))


def losses(old, new, path="", *, any_order=False):
    """With `any_order`, a list may also grow and be sorted anew."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}/{key} is gone" for key in old if key not in new]
        within = (losses(old[key], new[key], f"{path}/{key}", any_order=any_order) for key in old if key in new)
        return gone + [loss for found in within for loss in found]
    if isinstance(old, list) and isinstance(new, list) and any_order and new:
        # Each item is held against the one that comes closest to it.
        closest = (min((losses(item, now, f"{path}/*", any_order=True) for now in new), key=len) for item in old)
        return [loss for found in closest for loss in found]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [loss for number, item in enumerate(old) for loss in losses(item, new[number], f"{path}/{number}")]
    same = old == new and isinstance(old, bool) == isinstance(new, bool)
    return [] if same else [f"{path} was {old!r} and is {new!r}"]


_AT_MOST, _AT_LEAST = ("maximum", "exclusiveMaximum", "maxItems", "maxLength"), ("minimum", "exclusiveMinimum")


def limits(schema):
    """What a JSON Schema allows for each key, by the key's path. The names of its definitions do not count."""
    found = {}

    def visit(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        limit = found.setdefault(path, {})
        limit |= {bound: node[bound] for bound in (*_AT_MOST, *_AT_LEAST) if bound in node}
        if node.get("type") == "integer" and "exclusiveMinimum" in limit:
            limit["minimum"] = limit.pop("exclusiveMinimum") + 1
        for words in node.keys() & {"enum", "required"}:
            limit[words] = sorted({*limit.get(words, ()), *node[words]})
        for name, child in node.get("properties", {}).items():
            visit(child, f"{path}/{name}")
        for child in (*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")):
            if isinstance(child, dict):
                visit(child, path)

    visit(schema, "")
    return found


def narrowings(old_schema, new_schema):
    """Each way in which the new schema refuses a config that the old one allowed."""
    now = limits(new_schema)
    for path, old in limits(old_schema).items():
        if (new := now.get(path)) is None:
            yield f"{path} is gone"
            continue
        for value in old.get("enum", ()):
            if value not in new.get("enum", [value]):
                yield f"{path} no longer takes {value}"
        for name in new.get("required", ()):
            if name not in old.get("required", ()):
                yield f"{path}/{name} is now required"
        for bound in new.keys() & {*_AT_MOST, *_AT_LEAST}:
            loosest = max if bound in _AT_MOST else min
            if bound not in old or loosest(old[bound], new[bound]) != new[bound]:
                yield f"{path} has a tighter {bound}"
