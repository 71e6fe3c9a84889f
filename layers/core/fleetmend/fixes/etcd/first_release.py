"""Reads the plain dict that the first release kept for a roll, and gives the fields of today's state."""

from fleetmend.core.model import Json

_KINDS = {
    "install-certificate": "certificate",
    "restart-member": "member",
    "restart-all": "all",
    "restart-dependant": "dependant",
}


def upgraded(stored: Json) -> Json:
    return _ended(stored) if "ended" in stored else _under_way(stored)


def _ended(stored: Json) -> Json:
    return {
        "phase": "done" if stored["status"] == "done" else "failed",
        "loaded": stored.get("generation") or "",
        "generation": stored.get("failed", ""),
        "failure": stored["message"] if "failed" in stored else "",
    }


def _under_way(stored: Json) -> Json:
    commands_sent = stored.get("moves", 0)
    epoch = stored.get("epoch", 0)
    failure = stored.get("failure") or ""
    restarted = stored.get("restarted", ())
    dependants = stored.get("dependants", ())
    changed = [*stored.get("touched", ()), *stored.get("restored", ())]

    pending = stored.get("pending")
    if pending and pending["action"]["target"] in dependants:
        pending = None
    # It noted a restart as it sent it. A pending one counts once it has been seen to work.
    unproven = ()
    if pending and pending["action"]["data"].get("restart"):
        unproven = pending["action"]["data"].get("members", ())
    stopped = []
    if failure and not stored.get("revived"):
        stopped = [member for member in restarted if member in changed]

    backup = {"epoch": epoch, "install": "all" if stored.get("leaves") else "ca", "before": None}
    return {
        "phase": "backing-out" if failure else _phase(stored),
        "roll": stored["id"],
        "hosts": sorted({*changed, *restarted}),
        "step": max(1, commands_sent if pending else commands_sent + 1),
        "steps": commands_sent + 1,
        "sent": commands_sent,
        "pending": _pending(pending, stored) if pending else None,
        "taken": [{"member": name, "install": "none", "restart": True} for name in restarted if name not in unproven],
        "dependants": dependants,
        "ca_changed": bool(stored.get("trust")),
        "backups": [
            backup | {"member": member, "fate": "installed" if member in stored["touched"] else "restored"}
            for member in dict.fromkeys(changed)
        ],
        "committed": epoch > 0,
        "failure": failure,
        "interrupted": stopped,
        "stopped": stopped,
        "loaded": stored.get("generation") or "",
    }


def _phase(stored: Json) -> str:
    if stored.get("epoch"):
        return "distrusting"
    if stored.get("leaves"):
        return "installing"
    if stored.get("trust"):
        return "trusting"
    return "restarting" if stored.get("moves") else "staging"


def _pending(pending: Json, stored: Json) -> Json:
    action = pending["action"]
    data = action["data"]
    step = {
        "kind": _KINDS[action["action"]],
        "target": action["target"],
        "why": action["evidence"],
        "host": action["host"],
        "roll": data["roll"],
        "number": int(data["marker"].rpartition("-")[2]),
    }
    if "unit" in data:
        step["unit"] = data["unit"]
    else:
        members = [{"member": name, "staged_digest": ""} | before for name, before in data["members"].items()]
        step |= {"install": data["install"], "members": members}
    unanswered = pending["tries"] - 1 if pending.get("sent") else pending["tries"]
    return {"step": step, "raft_index": pending["index"], "sent_at": stored["moved"], "unanswered": unanswered}
