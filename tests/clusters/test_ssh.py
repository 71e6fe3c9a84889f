"""The SSH transport, with the system's client and OpenSSH's real server."""

import time
from dataclasses import dataclass

import psutil
import pytest

from fleetmend.core.config import SshHosts
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.remote import DELIVERY, HostScript, ScriptExited
from fleetmend.systems.remote import ssh
from fleetmend.systems.remote.ssh import Ssh
from lab.process import hand_over, until

pytestmark = pytest.mark.no_cluster

KILL_OWN_SESSION = """pid=$$
while [ "$(cat /proc/$pid/comm)" = sh ]; do pid=$(cut -d' ' -f4 /proc/$pid/stat); done
[ "$(cat /proc/$pid/comm)" != sshd-session ] || kill -9 $pid"""


@dataclass(frozen=True)
class Inline(HostScript):
    """Its `shell` is the script itself."""

    def _read(self, name):
        return name


@pytest.fixture(scope="module")
def host(lab):
    host = lab.on_premises()
    lab.ssh.serve(host, "one")
    return host


@pytest.fixture
def transport(lab, host, tmp_path):
    def make(shell="echo ran", *, config="", **settings):
        """`config` goes before the lab's own lines, so it wins."""
        file = tmp_path / "config"
        file.write_text(f"{config}\n{lab.ssh.config_file.read_text()}")
        return Ssh(Inline("test", "", shell), SshHosts(**lab.ssh.settings(host, config_file=str(file), **settings)))

    return make


@pytest.fixture
def put(host):
    """Writes a file on the host, for this test."""
    written = []

    def write(name, text=""):
        path = host.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        hand_over(host.directory)
        written.append(path)

    yield write
    for path in written:
        path.unlink()


def test_a_parameter_stays_text(transport):
    text = "a b; $(touch x) `touch x` 'q' \"é\"\n}"
    assert transport('printf %s "$the_text"').run("one", {"TheText": text}) == text


def test_a_command_that_reads_its_input_does_not_eat_the_script(transport):
    assert transport("cat\n" + "# padding\n" * 5000 + "echo end").run("one", {}) == "end\n"


def test_a_script_that_fails_gives_its_status_and_its_last_word(transport):
    with pytest.raises(ScriptExited, match=r"^one: the disk is full$") as caught:
        transport("echo 'fleetmend: the disk is full' >&2; exit 85").run("one", {})
    assert caught.value.exit_status == 85


def test_a_lost_connection_does_not_count_as_the_end_of_the_script(transport):
    with pytest.raises(RemoteError, match="ssh to one failed") as caught:
        transport(KILL_OWN_SESSION).run("one", {})
    assert not isinstance(caught.value, ScriptExited)


def test_what_a_login_script_prints_is_not_output(transport, put):
    put(".ssh/rc", "printf 'Welcome!\\nno line end'")
    assert transport().run("one", {}) == "ran\n"


def test_the_users_config_cannot_turn_off_the_check_of_host_keys(transport, tmp_path):
    lax = f"StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\nUserKnownHostsFile {tmp_path}/none"
    assert "Host key verification failed" in transport(config=lax).unreachable(["one"])["one"]


def test_a_changed_host_key_is_refused(lab, transport, tmp_path):
    where = lab.ssh.known_hosts.read_text().split()[0]
    (tmp_path / "known").write_text(f"{where} {(lab.ssh.directory / 'id.pub').read_text()}")
    assert "has changed" in transport(config=f"UserKnownHostsFile {tmp_path}/known").unreachable(["one"])["one"]


def test_no_password_is_asked_for(transport, tmp_path, monkeypatch):
    askpass = tmp_path / "askpass"
    askpass.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    assert "Permission denied" in transport(config="PubkeyAuthentication no").unreachable(["one"])["one"]
    assert not (tmp_path / "asked").exists()


def test_a_config_for_interactive_logins_works(transport):
    assert transport(config="RequestTTY force\nRemoteCommand tmux attach").run("one", {}) == "ran\n"


def test_a_jump_host_works(lab, transport):
    lab.ssh.serve(lab.on_premises(), "bastion")
    assert transport(config="Host one\n  ProxyJump bastion").run("one", {}) == "ran\n"


def test_sudo_runs_the_script(transport, host):
    assert transport(sudo=True).run("one", {}) == "ran\n"
    assert (host.directory / "sudo.log").read_text().splitlines() == ["sh", "sh"]


def test_sudo_that_wants_a_password_is_named(transport, put):
    put("sudo-needs-a-password")
    assert transport(sudo=True).unreachable(["one"]) == {
        "one": "ssh reached one, but sudo did not run there: sudo: a password is required"
    }


def test_the_deadline_is_on_the_hosts_clock(transport, later):
    now = time.time()
    later(3600)
    assert int(transport('echo "$deadline"').run("one", {})) == pytest.approx(now + DELIVERY, abs=DELIVERY / 2)


def test_a_script_that_hangs_is_given_up_and_leaves_no_client(transport, monkeypatch, host):
    hanging = transport("while [ ! -e go-on ]; do sleep 0.1; done; rm go-on")
    assert hanging.unreachable(["one"]) == {}
    monkeypatch.setattr(ssh, "PATIENCE", 3)
    with pytest.raises(RemoteError, match="one did not finish in 3 s"):
        hanging.run("one", {})
    assert "ssh" not in [child.name() for child in psutil.Process().children()]
    (host.directory / "go-on").touch()
    until(lambda: not (host.directory / "go-on").exists(), "the script to go on without its caller")


def test_a_missing_client_is_named(transport, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="no ssh client is installed"):
        transport().unreachable(["one"])


@pytest.mark.parametrize("name", ["-oProxyCommand=x", "a b", "a;b", "$(x)", "a@-b", "", "one:22"])
def test_a_host_name_that_ssh_could_misread_is_refused(name):
    with pytest.raises(ValueError, match="expected a host such as"):
        SshHosts(hosts=[name])
