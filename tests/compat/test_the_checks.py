"""The comparisons notice each kind of break, and take no addition for one."""

import pytest

from tests.compat import released, stored
from tests.compat.compare import losses, narrowings
from tests.compat.signatures import breaks, parsed

pytestmark = pytest.mark.no_cluster

OLD = "(a, b=1, *, c=None, **more)"


@pytest.mark.parametrize("new", [OLD, "(a=0, b=1, d=2, *, c=None, e=3, **more)", "(*args, **kwargs)"])
def test_a_signature_may_grow(new):
    assert breaks(parsed(OLD), parsed(new)) == []


@pytest.mark.parametrize(
    ("new", "why"),
    [
        ("(x, b=1, *, c=None, **more)", "missing a required argument"),
        ("(a, d=2, b=1, *, c=None, **more)", "'b' is now taken for 'd'"),
        ("(a, *, b=1, c=None, **more)", "too many positional"),
        ("(a, b, *, c=None, **more)", "missing a required argument"),
        ("(a, b=1, *, c=None, d, **more)", "missing a required"),
        ("(a, b=2, *, c=None, **more)", "b=1 is now b=2"),
        ("(a, b=1, *, c=None)", "no longer takes **more"),
        ("(a, b=1)", "unexpected keyword argument 'c'"),
    ],
)
def test_a_signature_breaks(new, why):
    assert why in " | ".join(breaks(parsed(OLD), parsed(new)))


@pytest.mark.parametrize(
    ("new", "any_order", "found"),
    [
        ({"a": [{"b": 1, "new": 2}], "new": 3}, False, []),
        ({"a": [{"b": 0}, {"b": 1}]}, True, []),
        ({"a": [{"b": 0}, {"b": 1}]}, False, ["/a was [{'b': 1}] and is [{'b': 0}, {'b': 1}]"]),
        ({"a": [{"c": 1}]}, True, ["/a/*/b is gone"]),
        ({"a": [{"b": True}]}, False, ["/a/0/b was 1 and is True"]),
        ({"a": []}, True, ["/a was [{'b': 1}] and is []"]),
    ],
)
def test_losses(new, any_order, found):
    assert losses({"a": [{"b": 1}]}, new, any_order=any_order) == found


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"properties": {"new": {}}}, []),
        ({"restart": {"enum": ["stale"]}}, ["/etcd/restart no longer takes always"]),
        ({"client_port": {"maximum": 9999}}, ["/etcd/client_port has a tighter maximum"]),
        ({"client_port": {"type": "integer", "exclusiveMinimum": 0}}, []),
        ({"unit": {"maxLength": 9}}, ["/etcd/unit has a tighter maxLength"]),
        ({"dependants": {}}, [f"/etcd/dependants/{key} is gone" for key in ("instances", "tags", "unit")]),
    ],
)
def test_narrowings(change, found):
    schema = released("schema")
    schema["$defs"]["EtcdCluster"]["properties"] |= change
    assert list(narrowings(released("schema"), schema)) == found


def test_a_key_that_becomes_required_narrows_the_schema():
    assert list(narrowings(released("schema"), released("schema") | {"required": ["stack"]})) == [
        "/stack is now required"
    ]


@pytest.mark.parametrize("name", sorted(path.stem for path in stored.STATE_FILE.parent.glob("*.json")))
def test_moving_a_fixture_changes_only_its_times_and_identities(name, monkeypatch):
    fixture = released(f"state/{name}")
    monkeypatch.setattr("time.time", lambda: fixture["written"] + 86400)
    assert stored.moved(name, fixture["identities"], age=86400) == fixture
    assert stored.moved(name, fixture["identities"])["written"] == fixture["written"] + 86400
