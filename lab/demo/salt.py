from lab.aws.stack import Stack
from lab.clusters.salt import Salt


def play(lab, stage):
    stage.say("Starting a real Salt master, with no minion data cache, and three minions")
    salt = Salt(lab)
    web, _, old = salt.add("web", "db", "old", random_reauth_delay=3)
    stack = Stack(lab, {"salt": [salt.settings()]})
    stack.invoke("salt-wake", {})
    stack.finished()

    stage.say("One host is terminated, and the master rotates its key. Its engine sends the event:")
    old.terminate()
    event = salt.rotate(web)
    since = len(salt.authentications())
    stack.emit(event)
    stack.finished()
    stage.show(
        ("group", "minions"), [(name, ", ".join(ids)) for name, ids in stack.logged()[-1]["groups"].items() if ids]
    )
    stage.check(set(salt.authentications()[since:]) == {"web", "db"}, "both live minions have fetched the new key")
    stage.check(salt.ping() == {"web", "db"}, "the operator's next command reaches them")
