"""salt-wake: pings a master's minions until they have signed in again after a key rotation.

By default that is all. Two opt-ins act on the minions that stay silent: `restart_minions` and `delete_keys`.
A *wake-up* is one series of pings, in *rounds*, up to a deadline. To judge a deletion or a restart, read:

1. `plan`: the phases of a wake-up, planned from `state` (what is stored) and `seen` (what this pass has read).
2. `conclusion`: what becomes of each minion at the end of a wake-up.
3. `verdicts`: the whole rule for a deletion and for a restart.
4. `answers` and `sources`: where a key has answered from. `placing`: which instances those were.
   `hosts`: what EC2 says about them.
5. `deletions` and `restarts`: the last checks, and the calls themselves.

`fix` joins these to the engine. `look` fills `seen`, with the help of `masters` and `pings`. `steps` has the kinds of
step, and `outcomes` what is remembered of each. `told` makes each silence news once, and `terminations` decides when
EC2's events start a wake-up. `records` lists what is stored under a master's name, `names` carries that over when the
name changes, and `left_behind` answers for the old name's work. docs/salt-wake.md is the operator's page.
"""
