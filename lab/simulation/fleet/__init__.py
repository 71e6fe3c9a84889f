"""The real functions of the drain, the roll and the join, among simulated Auto Scaling groups, Nomad and Consul.

`world` holds the truth, in `scaling`, `raft`, `scheduler` and `agents`, and `events` change it. `nomad_api`,
`consul_api` and `cloud` answer for it, across the `edges`. `stack` calls the product as an operator and the template's
`rules` do. `invariants` judges what it does, with `quorums`, `services`, `hooks`, `capacity` and `ownership`. `run`
drives them all, and depends on its seed alone. With `peers`, the servers run Vault or etcd too.
"""

from lab.simulation.fleet.run import simulate, simulate_with_peers

__all__ = ["simulate", "simulate_with_peers"]
