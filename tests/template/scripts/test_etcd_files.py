"""What etcd's script installs and puts back, when Puppet or the release has been at the same files."""

import os
import subprocess
import time
from dataclasses import replace

import pytest

from fleetmend.core.remote import inflated
from fleetmend.systems.etcd import FailedPartWay, Install, Left, Refusal, Refused
from lab.programs import program
from tests.template.scripts.etcd_host import NEW, OLD, PARTS, ROLL, issued

HEALTHY = """echo '{"health":"true"}'"""


def left(host, restoration):
    return {part: restoration.left[str(path)] for part, path in host.paths.items() if str(path) in restoration.left}


def leaf(authority, serial=1):
    return {part: issued(authority, serial)[part] for part in ("cert", "key")}


@pytest.mark.parametrize("shell", ["sh", "bash --posix"])
def test_a_restore_takes_back_every_install_of_its_epoch(etcd_host, shell):
    etcd_host.shell = shell.split()
    for number, install in enumerate([Install.BUNDLE, Install.LEAF, Install.CA]):
        etcd_host.install(install, marker=str(number))
    assert etcd_host.live == issued(NEW)
    restoration = etcd_host.restore()
    assert etcd_host.live == issued(OLD)
    assert sorted(restoration.restored) == sorted(map(str, etcd_host.paths.values()))
    assert etcd_host.restore() == restoration


def test_a_restore_leaves_the_installs_of_an_earlier_epoch(etcd_host):
    etcd_host.install(Install.BUNDLE)
    etcd_host.install(Install.LEAF, marker="2")
    before = etcd_host.live
    etcd_host.install(Install.CA, marker="3", epoch=3)
    assert etcd_host.restore(epoch=3).restored == [str(etcd_host.paths["ca"])]
    assert etcd_host.live == before


def test_a_link_stays_a_link_and_a_file_keeps_its_mode(etcd_host):
    key = etcd_host.paths["key"]
    key.symlink_to(key.rename(key.with_name("elsewhere")))
    etcd_host.install()
    assert key.is_symlink()
    assert key.stat().st_mode & 0o777 == 0o640
    assert etcd_host.live == issued(NEW)


def test_the_peer_port_s_own_files_are_installed_and_restored_too(etcd_host):
    etcd_host.put_live(**{f"peer-{part}": content for part, content in issued(OLD, 2).items()})
    paths = {part: etcd_host.directory / f"tls/peer-{part}" for part in PARTS}
    etcd_host.configure(peer_files={part: str(path) for part, path in paths.items()})
    etcd_host.install()
    assert {part: path.read_bytes() for part, path in paths.items()} == issued(NEW)
    etcd_host.restore()
    assert {part: path.read_bytes() for part, path in paths.items()} == issued(OLD, 2)
    assert etcd_host.live == issued(OLD)


@pytest.mark.parametrize("when", ["in SSM", "during the voters' check"])
def test_a_change_is_refused_if_puppet_has_rewritten_a_file(etcd_host, when):
    change = etcd_host.planned(restart=True, voters=[etcd_host.voter])
    if when == "in SSM":
        etcd_host.put_live(ca=b"Puppet's\n")
    etcd_host.stand_in("curl", f'#!/bin/sh\necho "Puppet\'s" >"$HOST/tls/ca"; {HEALTHY}\n')
    with pytest.raises(Refused) as raised:
        etcd_host.change(change)
    assert raised.value.why == Refusal.CHANGED
    assert etcd_host.live == issued(OLD) | {"ca": b"Puppet's\n"}
    assert etcd_host.restarts == []


def test_a_file_that_puppet_rewrites_between_the_install_and_the_restart_is_not_loaded(etcd_host):
    change = etcd_host.planned(Install.BUNDLE, restart=True)
    etcd_host.stand_in("sleep", '#!/bin/sh\necho "Puppet\'s" >"$HOST/tls/ca"\n')
    with pytest.raises(FailedPartWay, match="changed just before the restart"):
        etcd_host.change(change)
    assert etcd_host.restarts == []


def test_a_voter_that_dies_during_the_install_holds_the_restart_and_so_does_a_rewrite_after_it(etcd_host):
    change = etcd_host.planned(Install.BUNDLE, restart=True, voters=[etcd_host.voter])
    etcd_host.stand_in("curl", f'#!/bin/sh\ncase $* in */health) mkdir "$HOST/asked" && {HEALTHY} ;; esac\n')
    with pytest.raises(FailedPartWay, match="is not healthy"):
        etcd_host.change(change)
    etcd_host.stand_in("curl", f"#!/bin/sh\n{HEALTHY}\n")
    etcd_host.put_live(**leaf(NEW))
    with pytest.raises(Refused, match="cert changed since this step began"):
        etcd_host.change(change)
    assert etcd_host.restarts == []


@pytest.mark.parametrize(
    ("rewritten", "expected"),
    [
        (leaf(OLD, 2), {"cert": Left.CHANGED, "key": Left.CHANGED}),
        (leaf(NEW, 2), {"cert": Left.CHANGED, "key": Left.CHANGED, "ca": Left.NEEDED}),
        ({"ca": issued(NEW)["ca"] + issued(OLD)["ca"]}, {"ca": Left.CHANGED}),
        ({"cert": issued(NEW)["cert"] + b"\n"}, {"cert": Left.CHANGED, "key": Left.NEEDED, "ca": Left.NEEDED}),
        ({"cert": issued(OLD)["cert"]}, {}),
    ],
    ids=["a leaf of the old CA", "a leaf of the new CA", "the CA file", "half a pair", "half put back by hand"],
)
def test_a_restore_leaves_what_somebody_else_has_changed_and_what_that_needs(etcd_host, rewritten, expected):
    etcd_host.install()
    etcd_host.put_live(**rewritten)
    before = etcd_host.live
    assert left(etcd_host, etcd_host.restore()) == expected
    assert etcd_host.live == issued(OLD) | {part: before[part] for part in expected}


def test_a_restore_goes_back_only_to_what_puppet_wrote_between_two_installs(etcd_host):
    etcd_host.install(Install.LEAF)
    etcd_host.put_live(**leaf(OLD, 2))
    etcd_host.install(Install.LEAF, marker="2")
    etcd_host.restore()
    assert etcd_host.live == issued(OLD, 2)


def test_newer_files_at_the_source_are_seen_and_installed_only_once_they_are_staged(etcd_host):
    outdated = etcd_host.planned()
    etcd_host.put_source(**issued(NEW, 2))
    member = etcd_host.inspect()
    assert member.staged_digest == outdated.staged_digest != member.source.digest
    assert etcd_host.inspect(check_source=False).source is None

    etcd_host.restage(member.source.digest)

    assert etcd_host.inspect().sides["peer"].wanted == member.source.material
    with pytest.raises(Refused, match="staged files changed"):
        etcd_host.change(outdated)
    etcd_host.install()
    assert etcd_host.live == issued(NEW, 2)


def test_a_restage_is_refused_if_the_source_has_changed_again(etcd_host):
    staged = etcd_host.inspect().staged_digest
    etcd_host.put_source(**issued(NEW, 2))
    checked = etcd_host.inspect().source.digest
    etcd_host.put_source(cert=issued(NEW, 3)["cert"])
    with pytest.raises(Refused, match="changed since it was checked"):
        etcd_host.restage(checked)
    assert etcd_host.inspect().staged_digest == staged


@pytest.mark.parametrize("part", PARTS)
def test_a_damaged_staged_file_is_never_installed(etcd_host, part):
    change = replace(etcd_host.planned(), staged_digest="")
    os.truncate(etcd_host.work / "staged" / part, 100)
    with pytest.raises(Refused, match="are damaged"):
        etcd_host.change(change)


def test_a_roll_that_was_forgotten_goes_after_eight_days_but_not_at_its_own_command(etcd_host):
    def age():
        os.utime(etcd_host.work, (time.time() - 10 * 86400,) * 2)

    etcd_host.install()
    age()
    assert len(etcd_host.restore().restored) == 3
    age()
    etcd_host.inspect(roll="")
    assert not etcd_host.work.exists()


@pytest.fixture
def released(etcd_host):
    """The release's script has installed a bundle and the new leaf. Gives each file's backup."""
    etcd_host.runs_the_release = True
    etcd_host.install(Install.BUNDLE)
    etcd_host.install(Install.LEAF, marker="2")
    etcd_host.runs_the_release = False
    return {part: etcd_host.work / "backup-0" / str(path).replace("/", "%") for part, path in etcd_host.paths.items()}


def test_a_step_that_the_release_planned_is_taken_and_one_that_it_took_is_not_repeated(etcd_host, released):
    etcd_host.runs_the_release = True
    change = etcd_host.planned(Install.CA, restart=True, marker="3")
    etcd_host.runs_the_release = False
    etcd_host.change(replace(change, marker="2"))
    assert etcd_host.restarts == []
    etcd_host.change(change)
    assert etcd_host.live == issued(NEW)
    assert etcd_host.inspect().finished == {"1", "2", "3"}


def test_what_the_release_installed_is_restored_even_after_a_restage_and_another_install(etcd_host, released):
    for serial in (2, 3):
        etcd_host.put_source(**issued(NEW, serial))
        etcd_host.restage(etcd_host.inspect().source.digest)
    etcd_host.install(Install.LEAF, marker="3")
    assert etcd_host.restore().left == {}
    assert etcd_host.live == issued(OLD)


def test_what_puppet_wrote_after_the_release_stays(etcd_host, released):
    etcd_host.put_live(**leaf(OLD, 2))
    assert left(etcd_host, etcd_host.restore()) == {"cert": Left.CHANGED, "key": Left.CHANGED}
    assert etcd_host.live == issued(OLD, 2)


@pytest.mark.parametrize("tail", [None, b"-----BEG", b"-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERT"])
def test_a_backup_of_the_release_that_is_empty_or_cut_short_is_never_installed(etcd_host, released, tail):
    released["cert"].write_bytes(issued(OLD)["cert"] + tail if tail else b"")
    before = etcd_host.live
    assert left(etcd_host, etcd_host.restore()) == {"cert": Left.BAD_BACKUP, "key": Left.NEEDED, "ca": Left.NEEDED}
    assert etcd_host.live == before


def test_the_empty_backup_that_the_release_makes_on_a_full_disk_does_not_reach_the_live_file(etcd_host):
    etcd_host.runs_the_release = True
    change = etcd_host.planned(Install.LEAF)
    etcd_host.stand_in("cp", '#!/bin/sh\n: >"$2"; exit 1\n')
    with pytest.raises(FailedPartWay):
        etcd_host.change(change)
    etcd_host.runs_the_release = False
    assert left(etcd_host, etcd_host.restore()) == {"cert": Left.BAD_BACKUP}
    assert etcd_host.live == issued(OLD)


def of_a_namesake(directory):
    """Each call makes another CA of the same name. Its certificate does not say which key has signed it."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"req -x509 {key} -subj /CN=etcd-ca -keyout ca-key -out ca",
        f"req {key} -subj /CN=etcd -keyout key -out request",
        "x509 -req -in request -CA ca -CAkey ca-key -set_serial 1 -extfile extensions -out cert",
    ):
        (directory / "extensions").write_text("authorityKeyIdentifier=none\n")
        subprocess.run([program("openssl"), *command.split()], cwd=directory, check=True, capture_output=True)
    return {part: (directory / part).read_bytes() for part in PARTS}


def test_the_peers_are_asked_about_a_new_certificate_once_a_ca_of_the_same_name_is_in_the_bundle(etcd_host, tmp_path):
    etcd_host.put_live(**of_a_namesake(tmp_path))
    etcd_host.put_source(**of_a_namesake(tmp_path))
    etcd_host.stand_in("curl", "#!/bin/sh\n")

    def inspection():
        peer = f"127.0.0.1:{etcd_host.port}"
        return inflated(etcd_host.etcd.run(etcd_host.instance, ROLL, Operation="inspect", Peers=peer))

    assert b"staged@" not in inspection()
    etcd_host.install(Install.BUNDLE)
    assert b"staged@" in inspection()


def voters_that(host, answers):
    """Two other voters. No call leaves the stand-in for curl, where the second one does as `answers` say."""
    host.configure(peer_port=2380)
    answers = answers.replace("CLIENT", str(host.port))
    host.stand_in("openssl", f'#!/bin/sh\n[ "$1" != s_client ] && exec {program("openssl")} "$@"\n')
    host.stand_in("curl", f"#!/bin/sh\ncase $* in {answers} ;; *) {HEALTHY} ;; esac\n")
    return [replace(host.instance, id=f"i-{number}", address=f"127.0.0.{number}") for number in (2, 3)]


@pytest.mark.parametrize("curl_status", [28, 7, 56], ids=["dropped", "rejected", "another client CA"])
def test_members_that_reach_each_other_only_on_the_peer_port_restart(etcd_host, curl_status):
    voters = voters_that(etcd_host, f"*.[23]:CLIENT/*) exit {curl_status}")
    etcd_host.install(Install.NONE, restart=True, voters=voters)
    assert etcd_host.restarts == ["etcd"]


@pytest.mark.parametrize(
    "answers",
    ["*.0.3:*) exit 28", "*.3:CLIENT/* | *.1:CLIENT/health) exit 28", "*.3:CLIENT/health) exit 28"],
    ids=["neither port answers", "its own etcd has no quorum", "the client port is open, and gives no health"],
)
def test_the_peer_port_does_not_vouch_for_a_voter_in_doubt(etcd_host, answers):
    voters = voters_that(etcd_host, answers)
    with pytest.raises(Refused, match=r"127\.0\.0\.3:\d+ is not healthy"):
        etcd_host.install(Install.NONE, restart=True, voters=voters)
    assert etcd_host.restarts == []


@pytest.mark.parametrize("part", ["key", "ca"])
def test_nothing_is_installed_over_a_file_that_has_two_roles(etcd_host, part):
    etcd_host.put_live(cert=issued(OLD)["cert"] + issued(OLD)[part])
    etcd_host.paths[part].unlink()
    etcd_host.paths[part].symlink_to("cert")
    before = etcd_host.live
    assert "must be separate files" in etcd_host.inspect().problems[0]
    with pytest.raises(Refused, match="must be separate files"):
        etcd_host.install(Install.LEAF)
    assert etcd_host.live == before
    etcd_host.configure(puppet=None)
    assert etcd_host.inspect().problems == []
