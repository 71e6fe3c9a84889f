"""etcd's script on a full disk, with a crash or an error at each command, and delivered late or twice."""

import pytest

from fleetmend.systems.etcd import FailedPartWay, Install, Refusal, Refused
from tests.template.scripts.etcd_host import NEW, OLD, PARTS, issued

FAULTS = ["crash", "error"]
RENEWED = issued(NEW) | {"ca": issued(OLD)["ca"]}


def assert_whole(host):
    for part in PARTS:
        assert host.live[part] in (issued(OLD)[part], issued(NEW)[part])


def refusal(send):
    with pytest.raises(Refused) as raised:
        send()
    return raised.value.why


@pytest.mark.parametrize("fault", FAULTS)
def test_a_change_that_stops_at_any_command_leaves_whole_files_and_a_repeat_finishes_it(etcd_host, fault):
    change, seen = etcd_host.planned(Install.LEAF, restart=True), set()
    for error in etcd_host.each_fault(fault, lambda: etcd_host.change(change)):
        seen.add(type(error))
        assert_whole(etcd_host)
        if isinstance(error, Refused):
            assert etcd_host.live == issued(OLD)
            assert etcd_host.restarts == []
        etcd_host.change(change)
        assert etcd_host.live == RENEWED
        assert etcd_host.restarts == ["etcd"]
    assert FailedPartWay in seen
    assert (Refused in seen) == (fault == "error")


def test_a_change_that_stops_between_a_certificate_and_its_key_says_so_and_can_be_restored(etcd_host):
    change = etcd_host.planned(Install.LEAF)
    etcd_host.stand_in("mv", '#!/bin/sh\n[ "${3:-}" != "$HOST/tls/key" ] && /bin/mv "$@"\n')
    with pytest.raises(FailedPartWay):
        etcd_host.change(change)
    assert etcd_host.live == issued(OLD) | {"cert": issued(NEW)["cert"]}
    assert etcd_host.inspect().unfinished == {change.marker}

    assert etcd_host.restore().left == {}

    assert etcd_host.live == issued(OLD)
    assert etcd_host.inspect().unfinished == set()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_restore_that_stops_at_any_command_leaves_whole_files_and_a_repeat_finishes_it(etcd_host, fault):
    etcd_host.install(Install.LEAF)
    for error in etcd_host.each_fault(fault, etcd_host.restore):
        assert_whole(etcd_host)
        if isinstance(error, Refused):
            assert etcd_host.live == RENEWED
        assert len(etcd_host.restore().restored) == 2
        assert etcd_host.live == issued(OLD)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_restage_that_stops_at_any_command_never_leaves_a_mixture_staged(etcd_host, fault):
    etcd_host.inspect()
    etcd_host.put_source(**issued(NEW, 2))
    digest = etcd_host.inspect().source.digest

    def staged():
        return {path.name: path.read_bytes() for path in etcd_host.work.glob("staged/*")}

    for _ in etcd_host.each_fault(fault, lambda: etcd_host.restage(digest)):
        assert staged() in ({}, issued(NEW), issued(NEW, 2))
        etcd_host.restage(digest)
        assert staged() == issued(NEW, 2)


def test_a_dependant_restarts_once_wherever_the_script_crashes(etcd_host):
    etcd_host.inspect()
    for _ in etcd_host.each_fault("crash", etcd_host.restart_dependant):
        assert etcd_host.restart_dependant()
        assert etcd_host.restarts == ["api"]


def test_a_full_disk_refuses_a_change_and_the_restore_after_it_touches_nothing(etcd_host):
    change = etcd_host.planned(restart=True)
    etcd_host.full_disk = True
    assert refusal(lambda: etcd_host.change(change)) == Refusal.HOST_FAULT
    assert etcd_host.restore().restored == []
    assert etcd_host.live == issued(OLD)
    assert etcd_host.restarts == []


def test_a_full_disk_puts_a_restore_off_until_there_is_room(etcd_host):
    etcd_host.install()
    etcd_host.full_disk = True
    assert refusal(etcd_host.restore) == Refusal.HOST_FAULT
    assert etcd_host.live == issued(NEW)
    assert sorted(path.name for path in etcd_host.paths["ca"].parent.iterdir()) == sorted(PARTS)
    etcd_host.full_disk = False
    etcd_host.restore()
    assert etcd_host.live == issued(OLD)


def test_a_copy_that_is_cut_short_without_an_error_is_noticed(etcd_host):
    change = etcd_host.planned()
    etcd_host.stand_in("cp", '#!/bin/sh\n[ "$1" != -p ] || shift\nhead -c 100 "$1" >"$2"\n')
    assert refusal(lambda: etcd_host.change(change)) == Refusal.HOST_FAULT
    assert etcd_host.live == issued(OLD)


def test_a_roll_still_sees_a_host_whose_disk_is_full(etcd_host):
    before = etcd_host.inspect()
    etcd_host.full_disk = True
    member = etcd_host.inspect()
    assert member.problems == []
    assert member.sides == before.sides
    assert member.source is None
    assert "is the disk full?" in member.source_problem


def test_a_full_disk_stages_nothing(etcd_host):
    etcd_host.full_disk = True
    member = etcd_host.inspect()
    assert "is the disk full?" in member.problems[0]
    assert member.staged_digest == ""
    etcd_host.full_disk = False
    assert etcd_host.inspect().problems == []


@pytest.mark.parametrize("operation", ["change", "restore", "restage", "restart_dependant", "clean_up"])
def test_a_late_command_does_nothing(etcd_host, operation):
    etcd_host.install(Install.LEAF)
    change, live = etcd_host.planned(Install.CA, restart=True, marker="2"), etcd_host.live
    arguments = {"change": [change], "restage": [change.staged_digest]}.get(operation, [])
    etcd_host.delay = 31
    assert refusal(lambda: getattr(etcd_host, operation)(*arguments)) == Refusal.LATE
    assert etcd_host.live == live
    assert etcd_host.restarts == []


def test_a_change_that_becomes_late_while_it_checks_the_voters_does_nothing(etcd_host):
    change = etcd_host.planned(restart=True, voters=[etcd_host.voter])
    etcd_host.stand_in("curl", """#!/bin/sh\ntouch "$HOST/slow"; echo '{"health":"true"}'\n""")
    etcd_host.stand_in("date", '#!/bin/sh\nif [ -e "$HOST/slow" ]; then echo 9999999999; else echo 1; fi\n')
    assert refusal(lambda: etcd_host.change(change)) == Refusal.LATE
    assert etcd_host.live == issued(OLD)


def test_a_change_that_is_delivered_twice_installs_and_restarts_once(etcd_host):
    change = etcd_host.planned(Install.BUNDLE, restart=True)
    etcd_host.change(change)
    etcd_host.change(change)
    assert etcd_host.live["ca"] == issued(OLD)["ca"] + b"\n" + issued(NEW)["ca"]
    assert etcd_host.restarts == ["etcd"]
    assert etcd_host.inspect().finished == {change.marker}


def test_an_install_that_is_overtaken_by_the_restore_is_refused_and_a_restart_is_not(etcd_host):
    held_back = etcd_host.planned()
    etcd_host.restore()
    assert refusal(lambda: etcd_host.change(held_back)) == Refusal.CLOSED
    etcd_host.install(Install.NONE, restart=True, marker="2")
    assert etcd_host.live == issued(OLD)
    assert etcd_host.restarts == ["etcd"]


def test_a_restore_that_is_delivered_again_does_not_undo_the_next_epoch(etcd_host):
    etcd_host.install()
    etcd_host.restore()
    etcd_host.install(marker="2", epoch=1)
    etcd_host.restore(epoch=0)
    assert etcd_host.live == issued(NEW)


def test_the_clean_up_leaves_no_key_and_turns_away_the_commands_that_it_overtook(etcd_host):
    etcd_host.install(Install.LEAF)
    held_back = etcd_host.planned(Install.NONE, restart=True, marker="2")
    etcd_host.clean_up()
    etcd_host.clean_up()
    assert refusal(lambda: etcd_host.change(held_back)) == Refusal.CLOSED
    assert refusal(etcd_host.restart_dependant) == Refusal.CLOSED
    assert etcd_host.inspect().problems == []
    kept = [path for path in etcd_host.work.parent.rglob("*") if path.is_file() and path.read_bytes()]
    assert kept == []


def test_a_second_command_is_refused_while_the_first_holds_the_lock(etcd_host):
    change = etcd_host.planned()
    etcd_host.stand_in("flock", "#!/bin/sh\nexit 1\n")
    assert refusal(lambda: etcd_host.change(change)) == Refusal.BUSY
