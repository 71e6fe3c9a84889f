"""What witnesses say about a target, and the one function that turns that into a verdict.

A witness is anything that can know whether a target lives: its cluster, EC2, Kubernetes, Nomad, its agent, a ping.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple


class Testimony(NamedTuple):
    """One witness's word on one target. Make it with `alive`, `gone`, `unknown` or `unheard`."""

    word: Literal["alive", "gone", "unknown"]
    why: str
    weak: bool = False
    """It is `gone` by the circumstances, and not by the target's identity."""
    failed: bool = False
    """It is `unknown` because the witness failed, answered in part, or may be the wrong one."""
    provisional: bool = False
    """The witness is worth asking again in a few seconds."""


def alive(why: str, *, provisional: bool = False) -> Testimony:
    return Testimony("alive", why, provisional=provisional)


def gone(why: str, *, weak: bool = False, provisional: bool = False) -> Testimony:
    return Testimony("gone", why, weak=weak, provisional=provisional)


def unknown(why: str) -> Testimony:
    """The witness has answered, and cannot tell. Another one may."""
    return Testimony("unknown", why)


def unheard(why: str) -> Testimony:
    """The witness might have said `alive`, had it answered in full."""
    return Testimony("unknown", why, failed=True)


class Verdict(NamedTuple):
    """What becomes of a target. `proven` removes it, `weak` removes it under the cap, and `wait` asks again soon."""

    kind: Literal["proven", "weak", "keep", "wait"]
    why: str

    @property
    def removes(self) -> bool:
        return self.kind in ("proven", "weak")


def weigh(testimony: Iterable[Testimony]) -> Verdict:
    """Knowing less never removes more: a witness that was not heard keeps a target, as its `alive` would have."""
    heard = list(testimony)
    objections = [said for said in heard if said.word == "alive"] + [said for said in heard if said.failed]
    if lasting := [said for said in objections if not said.provisional]:
        return Verdict("keep", lasting[0].why)
    if objections:
        return Verdict("wait", objections[0].why)

    evidence = [said for said in heard if said.word == "gone"]
    if not evidence:
        return Verdict("keep", "; ".join(said.why for said in heard) or "no witness says that it is gone")
    best = min(evidence, key=lambda said: (said.weak, said.provisional))
    if best.provisional:
        return Verdict("wait", best.why)
    return Verdict("weak" if best.weak else "proven", best.why)
