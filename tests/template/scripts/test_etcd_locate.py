"""How the script finds etcd, and what it does to a dependant's CA file. A shell named etcd holds the port."""

import json
import shutil
import signal
import socket
import subprocess
import textwrap
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml
from cryptography import x509

from fleetmend.core.config import EtcdCluster
from fleetmend.core.errors import RemoteError
from fleetmend.core.remote import inflated
from fleetmend.fixes.etcd.look import Hosts
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.systems.certificates import as_text
from fleetmend.systems.etcd import Etcd, Install, Left, NewCa, Refused
from lab.process import UNPRIVILEGED, hand_over
from tests.template.scripts.etcd_host import NEW, OLD, ROLL, issued

FILES = ["--cert-file", "tls/cert", "-key-file=tls/key", "--trusted-ca-file=tls/ca"]


@pytest.fixture
def start(etcd_host):
    """Starts a process that listens on the host's port. The config names no file, and no call gets an answer."""
    with ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as reserved:
            port = reserved.getsockname()[1]
        etcd_host.stand_in("curl", "#!/bin/sh\nexit 28\n")
        config = EtcdCluster(client_port=port, supervised=True, puppet=str(etcd_host.directory / "puppet"))
        etcd_host.etcd = Etcd(config, etcd_host)

        def started(*arguments, name="etcd", address="127.0.0.1", **variables):
            program = etcd_host.directory / name
            if not program.exists():
                shutil.copy("/bin/sh", program)
            hand_over(etcd_host.directory)
            # Its URL names a port that is closed, because openssl would wait for an answer on this one.
            with socket.create_server((address, port)) as listener:
                process = subprocess.Popen(
                    [program, "-c", "read never", name, *arguments],
                    cwd=etcd_host.directory,
                    env={"ETCD_LISTEN_CLIENT_URLS": f"https://127.0.0.1:{etcd_host.port}", **variables},
                    stdin=subprocess.PIPE,
                    pass_fds=[listener.fileno()],
                    **UNPRIVILEGED,
                )
            return stack.enter_context(process)

        yield started


def located(host):
    return inflated(host.etcd.run(host.instance, "", Operation="locate")).decode()


def test_flags_in_each_spelling_combine_with_variables(etcd_host, start):
    process = start(*FILES[:3], ETCD_TRUSTED_CA_FILE="tls/ca")
    member = etcd_host.inspect()
    assert member.problems == []
    assert member.process.startswith(f"{process.pid}-")
    assert list(member.sides) == ["client"]
    assert member.sides["client"].live.ca == [x509.load_pem_x509_certificate(issued(OLD)["ca"])]


CONFIG = {
    "auth-token": 'jwt,"hush',
    "listen-client-urls": "https://127.0.0.1:PORT",
    "client-transport-security": {"cert-file": "tls/cert", "key-file": "tls/key"},
    "discovery": "https://me:hush@discovery.test/hush",
}
BY_HAND = """# hush
---
listen-client-urls:
  https://127.0.0.1:PORT # hush
auth-token: >-
  jwt,hush

'initial-cluster-token':
  hush
"client-transport-security":
# hush
    cert-file: tls/cert

    key-file: 'tls/key'
discovery: https://me:hush@discovery.test"""


@pytest.mark.parametrize(
    "text",
    [
        BY_HAND,
        BY_HAND.replace("\n", "\r\n"),
        textwrap.indent(yaml.safe_dump(CONFIG, default_flow_style=None), "  "),
        json.dumps(CONFIG, separators=(",", ":")),
        json.dumps(CONFIG, indent="\t"),
        f"# Managed by Puppet\n---\n{json.dumps(CONFIG, indent=2)}",
        "\ufeff" + yaml.safe_dump(dict(list(CONFIG.items())[1:]), sort_keys=False),
    ],
    ids=["by hand", "from Windows", "indented", "tight JSON", "JSON with tabs", "JSON under a comment", "BOM"],
)
def test_a_config_file_is_read_and_no_secret_leaves_the_host(etcd_host, start, text):
    (etcd_host.directory / "etcd.yml").write_text(text.replace("PORT", str(etcd_host.port)))
    start("--discovery-password", "hush", ETCD_CONFIG_FILE="etcd.yml", ETCD_ROOT_PASSWORD="hush", OTHER="hush")
    assert "hush" not in located(etcd_host)
    member = etcd_host.inspect()
    assert member.problems == []
    assert member.sides["client"].live.chain == [x509.load_pem_x509_certificate(issued(OLD)["cert"])]


@pytest.mark.parametrize("text", ["", yaml.safe_dump(CONFIG, default_flow_style=True)], ids=["empty", "flow style"])
def test_a_config_file_in_which_nothing_is_found_is_not_taken_for_no_tls(etcd_host, start, text):
    (etcd_host.directory / "etcd.yml").write_text(text)
    start(ETCD_CONFIG_FILE="etcd.yml")
    assert "no URL or TLS entry was found" in etcd_host.inspect(roll="").problems[0]


def test_a_member_whose_config_file_has_changed_since_it_started_cannot_restart(etcd_host, start):
    file = etcd_host.directory / "etcd.yml"
    text = BY_HAND.replace("PORT", str(etcd_host.port))
    file.write_text(text)
    start(ETCD_CONFIG_FILE="etcd.yml")
    assert etcd_host.inspect().cannot_restart == ""
    time.sleep(1.1)  # A change counts from a second after the start.
    file.write_text(f'{text}\nlog-level: "info\n')
    assert "its config file has changed since it started" in etcd_host.inspect().cannot_restart


def test_files_that_etcd_has_stopped_naming_do_not_count_as_put_back(etcd_host, start):
    first = start(*FILES)
    etcd_host.install(Install.LEAF)
    first.kill()
    first.wait()
    shutil.copytree(etcd_host.directory / "tls", etcd_host.directory / "other")
    start(*(flag.replace("tls/", "other/") for flag in FILES))
    etcd_host.inspect()
    assert etcd_host.restore().left == {str(etcd_host.paths[part]): Left.MOVED for part in ("cert", "key")}


def test_in_a_roll_a_member_whose_settings_cannot_be_followed_is_out_of_sight(etcd_host, start):
    start(ETCD_CONFIG_FILE="gone.yml")
    with pytest.raises(RemoteError, match="cannot read etcd's config file"):
        etcd_host.inspect()


def test_a_supervised_restart_is_one_sigterm_and_the_files_of_a_member_that_stays_down_go_back(etcd_host, start):
    process = start(*FILES)
    change = etcd_host.planned(Install.ALL, restart=True)
    etcd_host.change(change)
    assert process.wait(10) == -signal.SIGTERM
    assert etcd_host.restarts == []
    assert etcd_host.live == issued(NEW)

    assert etcd_host.inspect().process == ""
    etcd_host.restore()
    assert etcd_host.live == issued(OLD)

    successor = start(*FILES)
    etcd_host.change(change)
    assert successor.poll() is None


def test_another_program_on_the_port_is_not_taken_for_etcd(etcd_host, start):
    start(*FILES, name="docker-proxy")
    assert "cannot see an etcd behind it" in etcd_host.inspect(roll="").problems[0]
    with pytest.raises(Refused, match="cannot see an etcd"):
        etcd_host.restore()


def test_a_neighbour_on_the_same_port_is_not_taken_for_a_member_that_is_down(etcd_host, start):
    start(*FILES, address="127.0.0.2")
    own = start(*FILES)
    assert etcd_host.inspect().process.startswith(f"{own.pid}-")
    own.kill()
    own.wait()
    assert etcd_host.inspect().process == ""


def restart_dependant(host, served=None):
    def text(pem):
        return as_text([x509.load_pem_x509_certificate(pem)])

    new_ca = NewCa(file=str(host.paths["ca"]), add=text(issued(NEW)["ca"]), served=text(served or issued(OLD)["cert"]))
    return host.etcd.restart_dependant(host.instance, ROLL, unit="api", marker="d", new_ca=new_ca)


@pytest.mark.parametrize("held", [[OLD], [NEW, OLD]])
def test_a_dependant_s_ca_file_gets_the_new_ca_once_and_keeps_the_old(etcd_host, held):
    etcd_host.put_live(ca=b"".join(issued(authority)["ca"] for authority in held).rstrip())
    restart_dependant(etcd_host)
    restart_dependant(etcd_host)
    assert len(x509.load_pem_x509_certificates(etcd_host.live["ca"])) == 2
    assert issued(OLD)["ca"].rstrip() in etcd_host.live["ca"]
    assert etcd_host.restarts == ["api"]


def test_a_dependant_that_would_not_trust_what_is_served_now_is_not_restarted(etcd_host):
    etcd_host.put_live(ca=issued(NEW)["ca"])
    with pytest.raises(Refused, match="lacks the CA of the certificate that etcd serves now"):
        restart_dependant(etcd_host)
    assert etcd_host.restarts == []


def test_a_dependant_gets_the_new_ca_also_if_what_is_served_is_out_of_date(etcd_host):
    expired = OLD.issue_cert("etcd.internal", not_after=datetime(2020, 1, 1, tzinfo=UTC))
    restart_dependant(etcd_host, served=expired.cert_chain_pems[0].bytes())
    assert etcd_host.restarts == ["api"]


def test_a_dependant_s_ca_file_that_is_missing_is_found_before_any_change(etcd_host):
    etcd_host.configure(dependants=[{"unit": "api", "ca": f"{etcd_host.directory}/typo"}])
    etcd_host.unreachable = lambda hosts: {}
    provider = SimpleNamespace(select=lambda ids, tags: [etcd_host.instance])
    config = etcd_host.etcd.config
    with pytest.raises(RemoteError, match="typo is missing"):
        Hosts(config, provider, etcd_host.etcd).before_a_roll(SeenCluster(now=0, config=config, run=""))
