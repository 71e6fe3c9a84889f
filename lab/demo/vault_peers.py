from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.clusters.vault import VaultCluster


def play(lab, stage):
    stage.say("Starting a real five-node Vault with raft storage, a Shamir seal and mTLS, on emulated EC2")
    vault = VaultCluster(lab, servers=5, tls=True)
    stack = Stack(lab, {"vault": [vault.settings()]})
    stack.invoke("vault-peers", sample("schedule"))

    def show_seats():
        healthy = vault.healthy_voters()
        seats = vault.peers().items()
        stage.show(("node", "address", "healthy"), [(node, at, str(node in healthy).lower()) for node, at in seats])

    stage.say("One host is terminated. Another node restarts and waits for its key. To Vault they look alike:")
    dead, sealed, *_ = vault.standbys()
    dead.terminate()
    vault.seal(sealed)
    vault.noticed(dead, sealed)
    show_seats()

    stage.say("Events say that both hosts are terminated, one of them falsely:")
    for host in (dead, sealed):
        stack.emit(about(host))
    stack.drain("vault-peers")
    stage.results(stack)
    stage.check(dead.vault_id not in vault.peers(), "the terminated host's seat is free")
    stage.check(sealed.vault_id in vault.peers(), "the sealed node keeps its seat")

    stage.say("The sealed node gets its key, and a replacement joins:")
    vault.unseal(sealed)
    vault.add()
    show_seats()
    stage.check(len(vault.healthy_voters()) == 5 == len(vault.peers()), "Vault has five peers, all healthy voters")
