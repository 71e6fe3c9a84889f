"""Where each parameter's value arrives in a deployed stack."""

from lab.aws.template import Template

SWITCHES = {"Etcd": "true", "Salt": "true"}


def _leaves(value, key=""):
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, key)
    else:
        yield key, str(value)


def effects(parameters):
    """A function counts by its name. Any other resource counts by its service, so it may be split or renamed."""
    template, found = Template(SWITCHES | parameters), {name: set() for name in parameters}
    for logical, properties in template.resources.items():
        owner = properties.get("FunctionName") if "Handler" in properties else template.service(logical)
        for key, text in _leaves(properties):
            for name, value in parameters.items():
                if value in text:
                    found[name].add(f"{owner}: {key} = {text}")
    return {name: sorted(places) for name, places in found.items()}
