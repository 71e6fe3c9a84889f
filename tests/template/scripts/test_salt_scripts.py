"""The scripts that run on Salt's masters and minions: a full disk, a crash after each command, and odd deliveries."""

import os
import random
import socket
import time
from contextlib import suppress
from itertools import count

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.systems.salt import MASTER_SCRIPT, MINION_SCRIPT, ONLY_DENIED, Master
from tests.template.scripts.salt_host import SaltHost, finished

RESTART = "restart --no-block salt-minion"


@pytest.fixture
def new_host(tmp_path):
    """The master's port is ours, and refuses every connection."""
    numbers = count()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def make():
            made = SaltHost(tmp_path / str(next(numbers)), closed.getsockname()[1])
            made.accept("web", "old")
            return made

        yield make


@pytest.fixture
def host(new_host):
    return new_host()


def with_many_keys(host):
    """Their listing takes more than one page."""
    chance = random.Random(0)
    host.accept(*(chance.randbytes(100).hex() for _ in range(200)))
    return host


def key_of(name, host):
    return {name: host.master().keys().keys[name]}


# ---- The minion


def test_a_minion_is_restarted_once_for_each_marker(host):
    for marker in ("first", "first", "second"):
        host.restart(marker)
    assert host.lines("restarts") == [RESTART, RESTART]


def test_two_deliveries_at_once_restart_a_minion_once(host):
    host.env["RESTART_TAKES"] = "0.2"
    for delivery in [host.start(MINION_SCRIPT, {"Marker": "first"}) for _ in range(2)]:
        finished(delivery)
    assert host.lines("restarts") == [RESTART]


def test_a_late_command_restarts_nothing(host):
    with pytest.raises(RemoteError, match="too late"):
        host.restart(late=True)
    assert host.lines("restarts") == []


def test_a_restart_that_failed_is_made_by_the_next_delivery(host):
    (broken := host.directory / "systemd is broken").touch()
    with pytest.raises(RemoteError, match="Failed to connect"):
        host.restart()
    broken.unlink()
    host.restart()
    assert host.lines("restarts") == [RESTART]


def test_no_crash_loses_a_restart_and_only_one_just_after_it_repeats_it(new_host):
    rehearsal, restarts = new_host(), {}
    rehearsal.restart()
    for crash in rehearsal.crash_points():
        host = new_host()
        with pytest.raises(RemoteError):
            host.restart(crash=crash)
        host.restart()
        restarts[crash] = len(host.lines("restarts"))
    assert restarts.pop(("systemctl", 1)) == 2
    assert set(restarts.values()) == {1}


def test_on_a_full_disk_no_minion_is_restarted_and_the_last_marker_stays(host):
    host.restart("first")
    with pytest.raises(RemoteError, match="is the disk full"):
        host.restart("second", room=0)
    assert "systemctl" not in host.lines("commands")
    host.restart("first")
    assert host.lines("restarts") == [RESTART]


# ---- The master


def test_a_long_listing_arrives_whole_in_pages(host):
    pages = []

    def deliver(parameters):
        pages.append(host.deliver(parameters))
        return pages[-1]

    assert with_many_keys(host).master(deliver).keys().keys.keys() == host.accepted()
    assert len(pages) > 1
    assert max(map(len, pages)) < 24_000


def test_a_master_that_does_not_listen_is_listed_as_not_running(host):
    assert host.master().keys().running is False


def test_a_late_command_deletes_nothing(host):
    with pytest.raises(RemoteError, match="too late"):
        host.master(late=True).delete(key_of("old", host))
    assert host.accepted() == {"web", "old"}


def test_a_second_delivery_does_not_delete_a_key_that_was_accepted_again(host):
    def twice(parameters):
        host.deliver(parameters)
        host.accept("old")
        return host.deliver(parameters)

    assert host.master(twice).delete(key_of("old", host)) == {}
    assert host.accepted() == {"web", "old"}


def test_a_delivery_that_is_overtaken_prints_the_result_of_the_first_to_finish(host):
    outputs, python = [], (host.bin / "python").read_text()
    held, go = host.directory / "held", host.directory / "go"
    os.mkfifo(held)
    os.mkfifo(go)

    def overtaken(parameters):
        host.install("slow-python", python.replace("\n", f"\necho >{held}; read -r _ <{go}\n", 1))
        host.install("salt", f"#!{host.bin}/slow-python\n")
        slow = host.start(MASTER_SCRIPT, dict(parameters))
        held.read_text()
        host.install("salt", f"#!{host.bin}/python\n")
        outputs.append(host.deliver(parameters))
        host.accept("new")
        go.write_text("\n")
        outputs.append(finished(slow))
        return outputs[-1]

    host.master(overtaken).keys()
    assert outputs[0] == outputs[1]


def test_after_a_crash_at_any_command_the_next_delivery_has_deleted_the_key_with_one_rotation(new_host):
    rehearsal = new_host()
    key = key_of("old", rehearsal)
    rehearsal.master().delete(key)
    assert ("python", 1) in rehearsal.crash_points()
    for crash in rehearsal.crash_points():
        host = new_host()

        def crash_first(parameters, host=host, crash=crash):
            with pytest.raises(RemoteError):
                host.deliver(parameters, crash=crash)
            return host.deliver(parameters)

        assert host.master(crash_first).delete(key) == {}, crash
        assert host.accepted() == {"web"}, crash
        assert host.lines("rotations") == ["one"], crash


def test_a_denied_key_goes_with_the_accepted_one_in_one_rotation(host):
    host.deny("old")
    assert host.master().delete(key_of("old", host), host.master().listing().denied) == {}
    assert host.accepted() == {"web"}
    assert list(host.denied.iterdir()) == []
    assert host.lines("rotations") == ["one"]


def test_a_denied_key_stays_if_the_accepted_one_has_changed(host):
    host.deny("old")
    host.master().delete({"old": "00000000"}, host.master().listing().denied)
    assert (host.denied / "old").exists()


def test_a_denied_key_that_has_changed_since_the_plan_stays(host):
    host.deny("old")
    planned = host.master().listing().denied
    host.deny("old", key="a third")
    assert host.master().delete(key_of("old", host), planned) == {"old": ONLY_DENIED}


def test_a_denied_key_counts_only_beside_another_accepted_key_of_its_name(host):
    host.deny("old", key="old")
    host.deny("stranger")
    assert host.master().listing().denied == {}


def test_a_denied_key_that_cannot_be_read_counts(host):
    (host.denied / "old").write_text("")
    assert host.master().listing().denied.keys() == {"old"}


_FROZEN = """#!/bin/sh
[ "$1" = python ] && [ -f "$2" ] || exit 1
shift
exec python "$@"
"""
"""Like the program in Salt 3005's onedir, it runs Python only from a file, and only after the word `python`."""


@pytest.mark.parametrize("call", ['{} "$@"', "exec {} ${{@}}", '"{}" "$@"'])
def test_the_python_of_a_3005_onedir_is_found_through_its_wrapper(host, call):
    (host.directory / "run").mkdir()
    host.install("../run/run", _FROZEN)
    host.install("salt", f"#!/bin/bash\n\n{call.format(host.directory / 'run/run')}\n")
    assert host.master().keys().keys.keys() == {"web", "old"}


def test_a_wrapper_that_names_no_python_is_refused_by_name(host):
    host.install("salt", '#!/bin/sh\nexec something "$@"\n')
    with pytest.raises(RemoteError, match="does not say which Python"):
        host.master().keys()


def test_a_salt_that_is_too_old_names_the_oldest_that_works(host):
    host.env["SALT_VERSION"] = "2016.11.10"
    with pytest.raises(RemoteError, match=r"2016\.11\.10 is too old; 2017\.7 is the oldest"):
        host.master().keys()


def test_on_a_full_disk_no_key_is_deleted(host):
    with pytest.raises(RemoteError, match="is the disk full"):
        host.master(room=0).delete(key_of("old", host))
    assert host.accepted() == {"web", "old"}


def test_a_result_that_the_disk_cut_short_is_not_given_to_the_next_delivery(host):
    def full_at_first(parameters):
        if not parameters["Page"]:
            with pytest.raises(RemoteError, match="is the disk full"):
                host.deliver(parameters, room=8)
            assert list((host.home / "salt").iterdir()) == []
        return host.deliver(parameters)

    assert with_many_keys(host).master(full_at_first).keys().keys.keys() == host.accepted()


def test_a_program_that_does_not_reach_python_is_an_error(host):
    host.install("cat", "#!/bin/sh\n")
    with pytest.raises(RemoteError, match="gave no result"):
        host.master().keys()


def test_a_later_page_of_a_result_that_is_gone_does_not_do_the_work_again(host):
    def as_a_later_page(parameters):
        return host.deliver(parameters | {"Page": 1})

    with pytest.raises(RemoteError, match="the result is gone"):
        host.master(as_a_later_page).delete(key_of("old", host))
    assert host.accepted() == {"web", "old"}


def test_results_and_drafts_are_removed_after_an_hour(host):
    host.master().keys()
    with suppress(RemoteError):
        host.master(crash=("python", 1)).keys()
    old = list((host.home / "salt").iterdir())
    for path in old:
        os.utime(path, (0, time.time() - 3700))
    host.master().keys()
    assert [path.exists() for path in old] == [False] * 3


@pytest.mark.parametrize("output", ["", "120\n", "no size\ntext"])
def test_output_that_is_cut_short_is_a_clear_error(output):
    with pytest.raises(RemoteError, match="cut short"):
        Master(lambda parameters: output, "/etc/salt").keys()
