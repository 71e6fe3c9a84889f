"""How the script finds etcd, and what it does to a dependant's CA file. A shell named etcd holds the port."""

import json
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack

import pytest
from cryptography import x509

from fleetmend.core.config import EtcdCluster
from fleetmend.core.remote import inflated
from fleetmend.systems.certificates import as_text
from fleetmend.systems.etcd import Etcd, Install, NewCa, Refused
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


@pytest.mark.parametrize(
    "text",
    [
        "# hush\nname: a\ninitial-cluster-token: hush\ndiscovery-password: 'hush'\nlisten-peer-urls: http://a:1",
        json.dumps({"auth-token": 'jwt,"hush', "listen-peer-urls": "http://a:1", "discovery-password": "hush"}),
    ],
)
def test_no_secret_leaves_the_host(etcd_host, start, text):
    (etcd_host.directory / "etcd.yml").write_text(text)
    start("--discovery-password", "hush", ETCD_CONFIG_FILE="etcd.yml", ETCD_ROOT_PASSWORD="hush", OTHER="hush")
    assert "http://a:1" in located(etcd_host)
    assert "hush" not in located(etcd_host)
    assert etcd_host.inspect().problems == []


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
    assert "cannot see an etcd behind it" in etcd_host.inspect().problems[0]
    with pytest.raises(Refused, match="cannot see an etcd"):
        etcd_host.restore()


def test_a_neighbour_on_the_same_port_is_not_taken_for_a_member_that_is_down(etcd_host, start):
    start(*FILES, address="127.0.0.2")
    own = start(*FILES)
    assert etcd_host.inspect().process.startswith(f"{own.pid}-")
    own.kill()
    own.wait()
    assert etcd_host.inspect().process == ""


def restart_dependant(host):
    def text(pem):
        return as_text([x509.load_pem_x509_certificate(pem)])

    new_ca = NewCa(file=str(host.paths["ca"]), add=text(issued(NEW)["ca"]), served=text(issued(OLD)["cert"]))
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
