"""The adapter's removal, step-down and login."""

import json
from base64 import b64decode
from dataclasses import replace

import pytest

from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.systems.vault import CONFIGURATION, REMOVE_PEER, STEP_DOWN
from tests.unit.builders.vault_api import TOKEN, in_turn, led_by

LOGIN = "auth/aws/login"


def remove_c(fake, status, *, applied):
    def answer(call):
        if applied:
            del fake.seats[call.body["server_id"]]
        return status, {}

    fake.front.answers[REMOVE_PEER] = answer
    vault = fake.adapter()
    return vault.remove_seat(vault.read().peer("c"))


@pytest.mark.parametrize(("status", "applied"), [(204, True), (204, False), (500, True)])
def test_a_removal_is_judged_by_the_list_and_not_by_its_status(fake, status, applied):
    assert remove_c(fake, status, applied=applied) is applied


def test_a_removal_that_failed_gives_its_error(fake):
    with pytest.raises(RemoteError, match="remove-peer: HTTP 403"):
        remove_c(fake, 403, applied=False)


def test_a_redirect_is_not_followed_and_the_call_is_repeated(fake):
    fake.front.answers["sys/leader"] = in_turn((307, {}), led_by("a"))
    fake.adapter().leader()
    assert [call.path for call in fake.front.calls] == ["sys/leader"] * 2


def test_an_error_does_not_quote_the_token(fake):
    fake.front.answers[CONFIGURATION] = (403, f"bad token {TOKEN}")
    with pytest.raises(RemoteError, match=r"bad token \[token\]"):
        fake.adapter().read()


@pytest.mark.parametrize(
    ("peer_id", "arguments"), [("c", "c"), ("a b; $(x)", "'a b; $(x)'"), ("-address=x", "-- -address=x")]
)
def test_the_command_for_a_person_keeps_an_id_as_text(fake, peer_id, arguments):
    vault = fake.adapter()
    peer = replace(vault.read().peer("c"), id=peer_id)
    assert vault.removal_command(peer) == f"vault operator raft remove-peer {arguments}"


def hand_over(fake, status, *leaders):
    vault = fake.adapter()
    reading = vault.read()
    fake.front.answers |= {STEP_DOWN: (status, {}), "sys/leader": in_turn(*leaders)}
    return vault.hand_over(reading.leader, reading.peer("b"))


@pytest.mark.parametrize("status", [204, 307, 500])
def test_one_step_down_is_sent_and_any_new_leader_will_do(fake, monkeypatch, status):
    monkeypatch.setattr("fleetmend.systems.vault.HAND_OVER_SECONDS", 30)
    assert hand_over(fake, status, led_by("a"), led_by(None), (500, {}), led_by("c")) == ""
    assert len(fake.front.calls_to(STEP_DOWN)) == 1


@pytest.mark.parametrize(
    ("status", "leader", "why"), [(204, "a", "no other node led"), (204, None, "no other node led"), (403, "a", "403")]
)
def test_a_leader_that_stays_gives_the_reason(fake, status, leader, why):
    assert why in hand_over(fake, status, led_by(leader))


@pytest.fixture
def iam(fake, monkeypatch):
    """Builds an adapter that logs in. The tokens are `t1`, `t2` and so on, each for 100 s."""
    for name, value in {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "key", "SESSION_TOKEN": "s3ssion"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    fake.front.answers[LOGIN] = lambda _call: {
        "auth": {"client_token": f"t{len(fake.front.calls_to(LOGIN))}", "lease_duration": 100}
    }
    return lambda **settings: fake.adapter(token=None, aws_role="fleetmend", **settings)


def test_a_token_serves_every_adapter_for_most_of_its_lease(fake, iam):
    for second in (0, 79, 80):
        fake.now = second
        iam().read()
    assert [call.token for call in fake.front.calls_to(CONFIGURATION)] == ["t1", "t1", "t2"]


def test_a_refused_token_is_replaced_once(fake, iam):
    fake.front.answers[CONFIGURATION] = (403, {})
    with pytest.raises(RemoteError, match="HTTP 403"):
        iam().read()
    assert [call.token for call in fake.front.calls_to(CONFIGURATION)] == ["t1", "t2"]


@pytest.mark.parametrize(
    ("region", "url", "scope"),
    [
        (None, "https://sts.amazonaws.com/", "us-east-1"),
        ("eu-west-1", "https://sts.eu-west-1.amazonaws.com/", "eu-west-1"),
        ("cn-north-1", "https://sts.cn-north-1.amazonaws.com.cn/", "cn-north-1"),
    ],
)
def test_the_login_is_signed_for_its_region_and_its_server(fake, iam, region, url, scope):
    iam(aws_sts_region=region, aws_server_id="vault.lab").read()
    body = fake.front.calls_to(LOGIN)[0].body
    (signature,) = json.loads(b64decode(body["iam_request_headers"]))["Authorization"]
    assert b64decode(body["iam_request_url"]).decode() == url
    assert f"/{scope}/sts/" in signature
    assert "x-vault-aws-iam-server-id" in signature


@pytest.mark.parametrize(
    ("answer", "cause"), [((400, "STS says s3ssion"), r"STS says \[token\]"), ({"auth": {}}, "gave no token")]
)
def test_a_failed_login_says_why_and_quotes_no_secret(fake, iam, answer, cause):
    fake.front.answers[LOGIN] = answer
    with pytest.raises(RemoteError, match=cause):
        iam().read()


def test_a_login_needs_credentials(fake, monkeypatch):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, "/dev/null")
    with pytest.raises(UsageError, match="no AWS credentials"):
        fake.adapter(token=None, aws_role="fleetmend").read()
