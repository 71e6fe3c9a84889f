"""What a member's flags, variables or config file say, and what the config makes of it."""

import json

import pytest

from fleetmend.core.config import EtcdCluster
from fleetmend.systems.etcd import CaFile, health
from fleetmend.systems.etcd.facts import Facts
from fleetmend.systems.etcd.layout import read_layout

KUBEADM = {
    "listen-client-urls": "https://127.0.0.1:2379,https://10.0.0.5:2379",
    "listen-peer-urls": "https://10.0.0.5:2380",
    "initial-advertise-peer-urls": "https://etcd1.internal:2380",
    "cert-file": "/pki/server.crt",
    "key-file": "/pki/server.key",
    "trusted-ca-file": "/pki/ca.crt",
    "peer-cert-file": "/pki/peer.crt",
    "peer-key-file": "/pki/peer.key",
    "peer-trusted-ca-file": "/pki/ca.crt",
}
HOST = ["address 10.0.0.5", "login root", "sockets 1", "etcds 1"]
PROCESS = ["pid 70", "user etcd", "directory /var/lib/etcd", "lineage 70", "lineage 69"]
GIVEN = {"cert": "/mine/c", "key": "/mine/k", "ca": "/mine/a"}


def layout(flags=KUBEADM, *more, host=HOST, process=PROCESS, **config):
    settings = [f"setting {name}={value}" for name, value in flags.items()]
    return read_layout(Facts("\n".join([*host, *process, *settings, *more])), EtcdCluster(**config))


def from_file(text):
    return layout(
        KUBEADM | {"config-file": "/etc/etcd.yml"}, "config-read", *(f"config |{line}" for line in text.split("\n"))
    )


def test_each_port_has_the_files_of_its_own_flags():
    found = layout()
    assert found.client.files.cert == "/pki/server.crt"
    assert found.peer.files.key == "/pki/peer.key"
    assert found.peer.ca_file == CaFile.LOADED


def test_a_flag_that_comes_twice_counts_by_its_last_value():
    assert layout(KUBEADM, "setting cert-file=/later").client.files.cert == "/later"


def test_a_relative_path_starts_at_the_process_s_directory():
    assert layout(KUBEADM | {"cert-file": "./tls//a.crt"}).client.files.cert == "/var/lib/etcd/tls/a.crt"


@pytest.mark.parametrize(
    ("listens", "called"),
    [
        ("https://127.0.0.1:2379", "https://127.0.0.1:2379"),
        ("https://0.0.0.0:2379", "https://127.0.0.1:2379"),
        ("http://10.0.0.5:4001,https://localhost:2379", "https://localhost:2379"),
        ("unix://etcd.sock:0, https://[fd00::5]:2379/", "https://[fd00::5]:2379"),
        ("", "http://localhost:2379"),
    ],
)
def test_where_a_host_calls_its_own_client_port(listens, called):
    assert str(layout(KUBEADM | {"listen-client-urls": listens}).client.url) == called


def test_health_is_asked_where_etcd_serves_http():
    found = layout(KUBEADM | {"listen-client-http-urls": "http://0.0.0.0:2382"})
    assert str(found.health_url) == "http://127.0.0.1:2382"
    assert str(found.client.url) == "https://10.0.0.5:2379"


def test_a_peer_port_on_every_address_is_called_by_its_name_and_not_on_loopback():
    assert str(layout(KUBEADM | {"listen-peer-urls": "https://0.0.0.0:2380"}).peer.url) == "https://etcd1.internal:2380"


@pytest.mark.parametrize(
    ("advertises", "listens", "called"),
    [
        ("https://etcd1.internal:2380", "https://10.0.0.5:2380", "https://etcd1.internal:2380"),
        ("", "https://10.9.9.9:2390", "https://10.9.9.9:2390"),
        ("http://localhost:2380", "http://0.0.0.0:2380", "http://10.0.0.5:2380"),
        ("", "", "None"),
        ("https://a;reboot:2380", "https://127.0.0.1:2380", "None"),
    ],
)
def test_no_peer_is_sent_to_a_url_that_leads_to_itself(advertises, listens, called):
    flags = KUBEADM | {"initial-advertise-peer-urls": advertises, "listen-peer-urls": listens}
    assert str(layout(flags).for_peers) == called


@pytest.mark.parametrize("change", [{"listen-peer-urls": "http://10.0.0.5:2380"}, {"peer-cert-file": ""}])
def test_a_peer_port_that_is_plain_or_makes_its_own_certificate_has_no_files(change):
    assert layout(KUBEADM | change, files=GIVEN, peer_files=GIVEN).peer.files is None


def test_a_ca_file_that_only_the_config_names_is_not_etcd_s():
    flags = KUBEADM | {"trusted-ca-file": ""}
    assert layout(flags).client.ca_file == CaFile.NONE
    assert layout(flags, files=GIVEN).client.ca_file == CaFile.UNREAD


def test_the_config_wins():
    found = layout(KUBEADM, "own-unit etcd-main", files=GIVEN, peer_files=GIVEN, unit="a", user="b", peer_port=9)
    assert found.client.files.cert == "/mine/c"
    assert found.peer.files.cert == "/mine/c"
    assert found.unit == "a"
    assert found.user == "b"
    assert found.for_peers.port == 9


def test_files_also_stand_for_the_peer_port_only_if_etcd_has_one_certificate():
    assert layout(files=GIVEN).peer.files.cert == "/pki/peer.crt"
    shared = KUBEADM | {"peer-cert-file": "/pki/server.crt", "peer-key-file": "/pki/server.key"}
    assert layout(shared, files=GIVEN).peer.files.cert == "/mine/c"
    assert layout(shared | {"peer-trusted-ca-file": "/pki/peers.crt"}, files=GIVEN).peer.files.ca == "/pki/peers.crt"


FILE = {
    "listen-client-urls": "https://10.0.0.7:2379",
    "client-transport-security": {"cert-file": "/f/c", "key-file": "/f/k", "trusted-ca-file": None, "auto-tls": False},
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(FILE),
        "---\r\nlisten-client-urls: 'https://10.0.0.7:2379' # Here.\r\n\r\nclient-transport-security:\r\n"
        '    cert-file: "/f/c"\r\n    key-file: /f/k\r\n    trusted-ca-file:\r\npeer-transport-security:\r\n',
    ],
)
def test_a_config_file_overrides_every_flag(text):
    found = from_file(text)
    assert str(found.client.url) == "https://10.0.0.7:2379"
    assert found.client.files.cert == "/f/c"
    assert found.client.ca_file == CaFile.NONE
    assert found.peer.files is None


def test_a_damaged_config_file_is_named_and_not_quoted():
    problem = from_file("name: [private").problem
    assert "/etc/etcd.yml has a URL or TLS entry that is not plain" in problem
    assert "private" not in problem


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"peer-client-cert-file": "/pki/c.crt"}, "--peer-client-cert-file"),
        ({"client-cert-file": "/pki/c.crt"}, "--client-cert-file"),
        ({"key-file": "/my keys/$(id)"}, "takes only paths of"),
        ({"config-file": "/gone.yml"}, "cannot read etcd's config file /gone.yml"),
    ],
)
def test_what_fleetmend_cannot_follow_is_refused_by_name(flags, named):
    assert named in layout(KUBEADM | flags).problem


@pytest.mark.parametrize(
    ("facts", "objection"),
    [
        (["unit.pid 70", "unit.program etcd"], ""),
        (["unit.pid 69", "unit.program bash"], ""),
        (["own-unit etcd-main", "unit.pid 0"], ""),
        (["contained", "unit.pid 30", "unit.program docker"], ""),
        (["contained", "unit.pid 30", "unit.program etcd"], "the unit etcd runs process 30 (etcd)"),
        (["contained", "unit.pid 30", "unit.program kubelet"], "the unit etcd runs process 30 (kubelet)"),
        (["unit.pid 30", "unit.program docker"], "the unit etcd runs process 30 (docker)"),
        (["unit.pid 0"], "no systemd unit etcd runs there"),
        ([], "no systemd unit etcd runs there"),
    ],
)
def test_a_unit_is_restarted_only_if_it_runs_this_etcd(facts, objection):
    found = layout(KUBEADM, *facts).cannot_restart
    assert found.startswith(objection)
    assert bool(found) == bool(objection)
    assert layout(KUBEADM, *facts, supervised=True).cannot_restart == ""


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        (["login root", "sockets 0", "etcds 0"], "nothing listens on port 2379"),
        (["login admin", "sockets 1", "etcds 0"], "admin cannot see an etcd behind it; set `sudo: true`"),
        (["login root", "sockets 1", "etcds 0"], "belongs to no process named etcd"),
    ],
)
def test_why_no_process_was_found(host, reason):
    assert reason in layout({}, host=host, process=[]).problem


METRICS = [
    'metric etcd_server_id{server_id="fffffffffffffffe"} 1',
    "metric etcd_server_is_leader 1",
    "metric etcd_server_proposals_applied_total 1.2345678e+07",
    "metric etcd_server_proposals_committed_total 1.2345679e+07",
]
WELL = [
    "process 70-1",
    'health {"health":"true"}',
    "peer.handshake accepted",
    *METRICS,
    "client.served A",
    "peer.served A",
]


def test_metrics_give_the_exact_id_and_index():
    status = health.status(Facts("\n".join(METRICS)))
    assert status["leader"] == status["header"]["member_id"] == "18446744073709551614"
    assert status["raftAppliedIndex"] == "12345678"


def test_the_peer_port_gives_the_exact_ids():
    (entry,) = health.roster(Facts('peer.members {"members": [{"id": 18446744073709551614}]}'))
    assert entry["ID"] == "18446744073709551614"


@pytest.mark.parametrize("answer", ["", "404 page not found", '{"a": 1}', "[1]", "[{}]", "null"])
def test_a_strange_answer_is_no_list_of_members(answer):
    assert health.roster(Facts(f'peer.members {{"members": {answer}}}')) == []


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        (WELL[1:], "no etcd process was found"),
        (["process 70-1"], "https://10.0.0.5:2379/health does not answer"),
        (["process 70-1", "problem /pki/ca.crt is missing"], "/pki/ca.crt is missing"),
        (["process 70-1", "client.handshake refused"], "refuses the member's own certificate"),
        (['health {"health":"false","reason":"ALARM NOSPACE"}', *WELL], "NOSPACE alarm"),
        (['health {"health":"false","reason":"ALARM CORRUPT"}', *WELL], "etcd says: ALARM CORRUPT"),
        (['health {"health":"false"}', "metric etcd_server_has_leader 0", *WELL], "it has no leader"),
        (['health {"health":"false"}', *WELL], "etcdctl alarm list"),
        (WELL[:3], "gave its id"),
        (WELL[:-1], "its peer port did not show its certificate in time"),
        ([*WELL[:2], *METRICS], "its peer port does not answer at https://10.0.0.5:2380"),
    ],
)
def test_not_healthy_comes_with_its_reason(facts, reason):
    assert health.ailment(Facts("\n".join(WELL)), layout()) == ""
    assert reason in health.ailment(Facts("\n".join(facts)), layout())
