"""etcd-restart: gets new certificates loaded, one member at a time. Going through all members is a *roll*.

Read in this order:

1. `order`: the steps of a safe roll, and `steps`: what each does.
2. `plan`: picks the next step, from what the roll remembers (`state`) and what this pass has `seen`.
3. `objections`: what holds a step back. It draws on `checks` (the files) and `trust` (who lets whom in).
4. `pending`: whether the last step has worked, and `waits`: how long that, and all else, may take.
5. `back_out`: the way back after a failure or a cancel, and `restore_rules`: when old files must stay away.
6. `fix`: the only code that sends a change to a host. `look` inspects the hosts for it.

The rest changes no live file. `ending`, `preview` and `dropped_cas` write the report, and `ending` asks for the
clean-up. `previous_roll` and `first_release` take over from earlier rolls.

The seats are another matter: `members` is their clean-up, `participant` their part in a drain, and `doctor` their
checks. `restarting` tells a drain which members it cannot count on.
"""
