"""etcd's and Vault's seats, with the real clean-ups, the real ledger and the real adapters at work.

`world` holds the truth, in `raft`, and `events` change it. `vault_api` and `etcd_script` answer for it over the `wire`,
as `ec2` does for its hosts, all across the `edges`. `invariants` judges each write. `run` drives them all, and depends
on its seed alone.
"""
