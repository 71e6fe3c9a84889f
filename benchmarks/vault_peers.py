"""From Vault's noticing a death to the seat being free, whether the event comes after that or before."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import figure, spread
from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.clusters.vault import VaultCluster
from lab.process import until


def after_it_noticed(built, stack, vault, host):
    """The time of a cold handler."""
    ran = built.invoke(stack, "vault-peers", about(host))
    assert host.vault_id not in vault.peers(), ran["reply"]
    return ran["seconds"]


def before_it_noticed(stack, vault, host):
    """The event goes back to its queue until then, so the handler is warm."""

    def watch():
        vault.noticed(host)
        noticed = time.monotonic()
        until(lambda: host.vault_id not in vault.peers(), "the seat to be free", pause=0.02)
        return time.monotonic() - noticed

    host.terminate()
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        stack.emit(about(host))
        stack.drain("vault-peers")
        return watching.result()


def measure(lab, built):
    vault = VaultCluster(lab, servers=7, tls=True, auto_unseal=True)
    stack = Stack(lab, {"vault": [vault.settings()]})
    stack.invoke("vault-peers", sample("schedule"))
    dead = vault.standbys()[:3]
    for host in dead:
        host.terminate()
    vault.noticed(*dead)
    times = [after_it_noticed(built, stack, vault, host) for host in dead]
    figure("`vault-peers`, the event comes after Vault has noticed", spread(times))

    for _ in dead:
        vault.add(wait=False)
    vault.settle()
    stack.invoke("vault-peers", sample("schedule"))
    times = [before_it_noticed(stack, vault, host) for host in vault.standbys()[:4]]
    figure("`vault-peers`, the event comes before Vault has noticed", spread(times))
