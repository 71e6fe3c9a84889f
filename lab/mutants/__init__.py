"""Takes one guard out of the product, in memory, and runs the test that watches it. The source on disk never changes.

`guards` lists them, `source` finds and rewrites their code, and `trial` runs a test in a process of its own.
"""
