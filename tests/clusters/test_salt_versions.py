"""The engine and the master's script on the oldest Salt that works, in Python 2, and on a master cluster."""

from lab.clusters.salt import Salt, master_cluster


def test_on_an_old_salt_minions_are_woken_and_a_rebuilt_hosts_keys_go(own_lab, cli):
    salt = Salt(own_lab, version="old-salt")
    web, old = salt.add("web", "old", random_reauth_delay=1)
    salt.rotate(web)
    since = len(salt.authentications())
    assert cli("apply", salt=[salt.settings()]).code == 0
    assert set(salt.authentications()[since:]) == {"web", "old"}

    old.terminate()
    salt.rebuild("old")
    assert "old" in cli("apply", salt=[salt.settings(delete_keys=True, deadline=0)]).targets()
    assert salt.accepted() == {"web"}
    assert list(salt.denied.iterdir()) == []


def test_in_a_master_cluster_a_rotation_is_announced_and_the_minions_of_both_peers_are_woken(own_lab, cli):
    first, second = master_cluster(own_lab)
    (web,) = first.add("web")
    second.add("db")
    first.rotate(web)
    since = [len(peer.authentications()) for peer in (first, second)]

    (result,) = cli("apply", salt=[first.settings()]).report["results"]

    assert result["skipped"] == []
    assert "web" in first.authentications()[since[0] :]
    assert "db" in second.authentications()[since[1] :]
