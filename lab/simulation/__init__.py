"""The real engine, ledger, fixes and adapters in a simulated world, where thousands of faults take seconds.

Only the clusters' HTTP APIs, EC2, the store and the clock are models. A run depends on its seed alone.
"""
