"""The doctor's checks of each Vault cluster's seats."""

from collections.abc import Collection
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.errors import RemoteError
from fleetmend.fixes.shared.probes import check_reach
from fleetmend.systems.calls import each
from fleetmend.systems.peers import RaftPeer
from fleetmend.systems.vault import CONFIGURATION, REMOVE_PEER, STEP_DOWN, Vault
from fleetmend.systems.vault.autopilot import SETTINGS, STATE, seconds_in
from fleetmend.systems.vault.nodes import Found
from fleetmend.systems.vault.probe import ECHO_EVERY, HA_STATUS

EXPIRES_SOON = 7 * 86400
_USE_THE_SAMPLE = "give it the policy in samplecfg/vault-policy.hcl"
_WRITES = {"removal": (REMOVE_PEER, "update"), "leaving": (STEP_DOWN, "update", "sudo")}
"""The path and the capabilities behind each need."""


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    """The need `removal` is for freeing a seat, and `leaving` for handing over the leadership."""
    for config in doctor.context.config.vault:
        _examine_cluster(doctor, Vault(config, doctor.context), needs)


def _examine_cluster(doctor: Examiner, vault: Vault, needs: Collection[str]) -> None:
    subject = f"vault {vault.config.name}"
    check = partial(doctor.check, subject)
    storage = ""

    def read_storage() -> Finding:
        nonlocal storage
        storage = vault.other_storage()
        return Finding("ok", f"{storage}, which has no raft seats, so there is nothing to do" if storage else "raft")

    if not check("storage", read_storage) or storage:
        return
    if not check_reach(doctor, subject, vault.config, vault.leader) or not check("login", partial(_login, vault)):
        return
    readable = [check(path, partial(_read, vault, path)) for path in (CONFIGURATION, STATE, SETTINGS, HA_STATUS)]
    for need, (path, *capabilities) in _WRITES.items():
        if need in needs:
            check(path, partial(_right, vault, path, *capabilities))
    if all(readable):
        check("autopilot", partial(_autopilot, vault))
        check("each voter's own address", partial(_voters, vault))


def _login(vault: Vault) -> Finding:
    if vault.config.aws_role:
        vault.api.token()
        return Finding("ok", f"logged in with AWS IAM, as {vault.config.aws_role}")
    try:
        seconds = vault.api.call("get", "auth/token/lookup-self").get("ttl", 0)
    except RemoteError as error:
        if error.status != 403:
            raise
        if "invalid token" in str(error) or not vault.api.token():
            return Finding("failed", "the token is missing, wrong or expired", "set a valid token, or aws_role")
        return Finding("warning", "the token may not look itself up, so its expiry is unknown", _USE_THE_SAMPLE)
    if 0 < seconds < EXPIRES_SOON:
        remedy = "fleetmend does not renew it: have something else do that, or log in with aws_role"
        return Finding("warning", f"the token expires in {seconds / 3600:.1f} hours", remedy)
    return Finding("ok", f"the token expires in {seconds // 86400} days" if seconds else "the token does not expire")


def _read(vault: Vault, path: str) -> Finding:
    try:
        vault.api.call("get", path)
    except RemoteError as error:
        if error.status == 403:
            return Finding("failed", "the token may not read it", _USE_THE_SAMPLE)
        if error.status == 404 and path == STATE:
            return Finding("failed", "autopilot has no report, so no node counts as dead", "turn autopilot on")
        raise
    return Finding("ok")


def _right(vault: Vault, path: str, *capabilities: str) -> Finding:
    """Vault is asked about the right, which is not used."""
    try:
        if vault.api.allows(path, *capabilities):
            return Finding("ok")
    except RemoteError as error:
        if error.status != 403:
            raise
        return Finding("warning", "unknown, since the token may not ask about its own rights", _USE_THE_SAMPLE)
    return Finding("failed", f"the token needs {' and '.join(capabilities)} on it", _USE_THE_SAMPLE)


def _autopilot(vault: Vault) -> Finding:
    settings = vault.api.call("get", SETTINGS)
    if settings.get("cleanup_dead_servers"):
        after = settings.get("dead_server_last_contact_threshold")
        return Finding(
            "warning",
            f"it removes any node that is silent for {after}, even one that is only sealed or stopped",
            "run: vault operator raft autopilot set-config -cleanup-dead-servers=false",
        )
    threshold = settings.get("last_contact_threshold")
    if seconds_in(threshold, otherwise=0) <= ECHO_EVERY:
        return Finding(
            "warning",
            f"standbys report every {ECHO_EVERY} s, so a threshold of {threshold} keeps calling live ones unhealthy",
            "run: vault operator raft autopilot set-config -last-contact-threshold=10s",
        )
    return Finding("ok", "it removes no node by itself")


def _voters(vault: Vault) -> Finding:
    voters = [peer for peer in vault.read().peers if peer.voter]
    if moved := [peer.name for peer in voters if peer.moved]:
        return Finding(
            "warning",
            f"{', '.join(moved)} runs at another address than raft has for it, as after a move of its disk",
            "remove that peer and let it join anew; if disks move by design, set `peers: report`",
        )
    if unplaced := [peer.host for peer in voters if peer.life and not peer.address]:
        return Finding(
            "failed",
            f"{', '.join(unplaced)} does not lead to one address from here, so its seat cannot be tied to an instance",
            "run fleetmend where the cluster's DNS names resolve",
        )

    def answers(peer: RaftPeer) -> bool:
        return bool(peer.address) and vault.nodes.found_at(peer.host, peer.address) in (Found.SEALED, Found.UNSEALED)

    if silent := [peer.host for peer, answered in zip(voters, each(answers, voters), strict=True) if not answered]:
        return Finding(
            "warning",
            f"no answer from {', '.join(silent)} on port {vault.config.node_port}; probes go through the leader",
            "if the node is up, open that port, or set node_port or server_name",
        )
    if doubts := [f"{peer.name} {peer.doubt}" for peer in voters if peer.doubt]:
        return Finding("warning", "; ".join(doubts), "see `fleetmend plan vault-peers`")
    return Finding("ok", f"all {len(voters)} answer")
