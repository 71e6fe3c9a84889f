"""The clean-up and the participant of every raft without gossip. A system supplies only a `PeerCluster`.

A removal from such a raft cannot be undone without wiping the node. So no live peer is ever removed: its host goes
with its seat, and the seat follows once EC2 proves the termination.

Read `nodes` (which host a seat is on), `verdict` (whether it goes) and `fix` (the last look, and the removal). Then
`view` and `participant`, for the drain, the roll and the join.
"""
