"""The guards by which the adapters of Vault and etcd tell a dead peer from a live one."""

from lab.mutants.guard import Guard

KILLED = "test_a_killed_vault_node_that_autopilot_calls_healthy_fails_its_probe[out of reach]"
LOOK_ALIKE = "test_vault_nodes_that_look_alike_to_autopilot_are_told_apart_at_their_address"
BLIND_SPOT = "test_an_etcd_member_in_the_strict_checks_blind_spot_is_alive_but_no_healthy_voter"

GUARDS = {
    "vault: a sealed node lives": Guard(
        'Found.SEALED if health["sealed"] else Found.UNSEALED', "Found.NOTHING", f"{LOOK_ALIKE}[seal-sealed]"
    ),
    "vault: a frozen node lives": Guard(
        'error.code == "closed"', "True", f"{LOOK_ALIKE}[freeze-accepting connections]"
    ),
    "vault: no answer from DNS is no absence": Guard(
        "error.errno in _NO_SUCH_NAME", "True", "test_while_dns_is_out_a_replacement_with_the_old_disk_keeps_the_seat"
    ),
    "vault: a closed port is no other node": Guard(
        "found is Found.WITHOUT_RAFT_DATA",
        "True",
        "test_a_replacement_with_the_old_disk_keeps_the_seat[only its name-off-in reach]",
    ),
    "vault: another member's answer is not the peer's": Guard(
        "_unless_another_answers(peer, peers)",
        "peer",
        "test_a_dead_seat_goes_although_its_stale_name_leads_to_another_member",
    ),
    "vault: an echo must be new": Guard("when != before.get(host)", "True", KILLED),
    "vault: a voter must follow the leader": Guard(
        "nodes.leader_of(voter.host, voter.address) == leader.host",
        "True",
        "test_a_vault_node_that_was_just_sealed_fails_its_probe",
    ),
    "vault: a new leader has missed nobody yet": Guard(
        'seconds_in(report.get("last_contact"), otherwise=0) <= self._longest_silence',
        "False",
        "test_a_node_that_autopilot_has_not_judged_is_presumed_alive_and_not_counted_on",
    ),
    "vault: a removal is read back": Guard(
        "settle(is_gone, bool, READ_BACK_SECONDS)",
        "not failure",
        "test_a_removal_is_judged_by_the_list_and_not_by_its_status",
    ),
    "vault: a Shamir seal cannot grow": Guard(
        "needs_keys and not self.config.joins_unattended", "False", "test_a_shamir_seal_keeps_it_from_growing"
    ),
    "etcd seats: removal is an opt-in": Guard(
        'config.members == "remove"',
        "True",
        "test_with_members_report_a_dead_member_stays_and_is_named_with_the_command",
        within="EtcdSeats",
    ),
    "etcd seats: an unstarted member is spared": Guard(
        '"" if member.name else UNSTARTED', '""', "test_an_unstarted_member_is_spared_and_counts_as_a_doubted_voter"
    ),
    "etcd seats: a frozen process lives": Guard(
        "is_its_host and report.runs_etcd and not report.own", "False", f"{BLIND_SPOT}[freeze-running on]"
    ),
    "etcd seats: an open port lives": Guard(
        '"" in answers or self._cluster in answers',
        "False",
        "test_a_frozen_member_on_an_exempt_host_is_alive_by_its_peer_port",
    ),
    "etcd seats: a link lives": Guard(
        "member.id in other.links", "False", f"{BLIND_SPOT}[cut_off-linked to another member]"
    ),
    "etcd seats: a leader needs its majority": Guard(
        "standing.leads and standing.healthy", "standing.leads", "test_a_leader_without_a_majority_is_none"
    ),
    "etcd seats: only an inspected host is another node": Guard(
        "any(address in report.addresses for report in self._all)",
        "True",
        "test_an_address_whose_host_was_not_inspected_is_not_replaced",
    ),
    "etcd seats: two clusters are refused": Guard(
        "others and others[0][1] == hosts", "False", "test_two_clusters_without_a_majority_are_refused"
    ),
    "etcd seats: a stray is not believed": Guard(
        "self._require_its_hosts(unheard)",
        "None",
        "test_a_cluster_of_one_is_not_believed_while_the_other_hosts_are_silent",
    ),
    "etcd seats: no command for an exempt host": Guard(
        "host.ignored", "False", "test_an_exempt_host_gets_no_command", within="_why_not_asked"
    ),
}
