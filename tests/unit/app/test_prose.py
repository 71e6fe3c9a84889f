"""Sentences are wrapped, and what a reader copies is not."""

import pytest

from fleetmend.app.prose import wrapped

RUN = "20260131T120000Z-0a1b2c3d"
COMMANDS = [
    f"fleetmend apply --approve {RUN} --stack prod --region eu-west-1",
    "fleetmend apply consul-zombies --id 'a b. c' --node n1",
    "fleetmend doctor --deep --stack prod",
    "nomad node eligibility -enable 0a1b2c3d-0000-1111-2222-333344445555",
    "etcdctl member remove 8e9e05c52164694d",
    "vault operator raft remove-peer vault-1.example.com",
    "aws autoscaling resume-processes --auto-scaling-group-name 'a b' --scaling-processes AZRebalance",
    """curl -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" -d '{"Node": "a. b"}' http://10.0.0.1:8500/v1/catalog""",
]


def test_sentences_fill_the_width():
    assert wrapped("one two three four", 11, indent=2, hang=1) == ["  one two", "   three", "   four"]


def test_an_id_is_not_broken_at_its_hyphen():
    assert wrapped(f"see {RUN} now", 20) == ["see", RUN, "now"]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("after", "rest"), [("", []), (".", []), (". Then wait.", ["Then wait."])])
def test_a_command_after_a_colon_is_alone_on_its_line(command, after, rest):
    assert wrapped(f"To go on, run: {command}{after}", 40) == ["To go on, run:", f"  {command}", *rest]


def test_a_command_in_backticks_stays_in_its_sentence():
    assert wrapped("so run `consul maint -disable` on it", 20) == ["so run", "`consul maint -disable`", "on it"]


def test_a_cluster_named_like_a_command_is_no_command():
    assert wrapped("failed: nomad server is silent") == ["failed: nomad server is silent"]


def test_text_from_a_cluster_begins_no_line_and_steers_no_terminal():
    assert wrapped("a\nb\x1b[2J\0") == [r"a\nb\x1b[2J\x00"]
