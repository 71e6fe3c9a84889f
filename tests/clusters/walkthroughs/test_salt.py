"""docs/walkthroughs/salt.md, on a real master whose engine runs the installed command."""

from lab.clusters.salt import Salt
from lab.process import hand_over, until

LIVE = {"web", "db"}


def test_the_page(walkthrough, own_lab):
    salt = Salt(own_lab, on_premises=True, engines=None, engines_dirs=None)
    # By default a minion can take longer to reconnect than the shortened deadline below.
    web, _ = salt.add("web", "db", random_reauth_delay=1, recon_default=100, recon_max=500)
    salt.accept(["retired"], web)
    master = salt.host.processes["salt-master"]
    substitutions = {
        "/etc/salt": salt.folder,
        "/etc/fleetmend": salt.host.folder("etc"),
        "/srv/salt": salt.host.folder("srv"),
        "deadline: 5m": "deadline: 10s\n    timeout: 2s",
    }
    env = own_lab.ssm.environment(salt.host) | {"SALT_CONFIG_DIR": str(salt.folder)}
    del env["HOME"]
    hand_over(salt.host.directory)

    def signed_in_since(mark):
        return set(salt.authentications()[mark:]) >= LIVE

    with walkthrough("salt", substitutions, env=env, unprivileged=True) as page:
        master.env["HOME"] = str(page.home)
        page.install()
        page.write("fleetmend.yaml")
        page.run("doctor")

        page.write("fleetmend.conf")
        mark = len(salt.authentications())
        page.run("systemctl restart")
        until(lambda: signed_in_since(mark), "the wake-up after the restart", 120)

        # The retired minion keeps that wake-up going, so this rotation falls into it.
        mark = len(salt.authentications())
        page.run("salt-key")
        until(lambda: signed_in_since(mark), "the wake-up after the rotation")
        until(lambda: master.log.read_text().count("the wake-up has ended") == 2, "both commands to end")

        mark = len(salt.authentications())
        page.run("status")
        assert salt.authentications()[mark:] == []
        assert "Newly silent" not in master.log.read_text()
