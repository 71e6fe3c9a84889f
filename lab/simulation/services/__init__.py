"""The real engine, consul-zombies and its adapters, among simulated pods, allocations and virtual machines.

`world` holds the truth, `registrars` write it into the `catalog`, and `apis` answer for it, well or badly.
`invariants` judges what was removed and what was left. `run` drives them all, and depends on its seed alone.
"""
