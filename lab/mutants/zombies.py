"""The guards of rule A and of consul-zombies. A number is that of a row in docs/consul-zombies.md."""

from lab.mutants.guard import Guard

RUNS = "test_a_running_pods_entry_stays_however_long_it_is_critical"
TWIN = "test_only_a_newer_passing_twin_supersedes"
NOMADS_LISTING = "test_an_allocation_stays_unless_nomads_listing_is_whole_and_vouched_for"
OUT_OF_SIGHT = "test_the_absence_of_what_nomad_had_lost_sight_of_says_nothing"
IMPOSTOR = "test_an_entry_is_forgotten_only_if_its_own_agent_denies_it_twice"
NO_PODS_ADDRESS = "test_an_address_that_is_no_pods_says_nothing"
SAME_POD = "test_the_pod_that_was_seen_behind_an_entry_keeps_it_while_it_is_listed"

GUARDS = {
    "testimony: any alive keeps": Guard('said.word == "alive"', "False", RUNS, within="weigh"),
    "testimony: a witness that failed keeps": Guard(
        code="[said for said in heard if said.failed]",
        without="[]",
        test="test_a_witness_that_fails_never_adds_a_removal_whatever_it_would_have_said",
    ),
    "testimony: only proof while a witness fails": Guard(
        code="seen.problems or seen.workloads.may_be_wrong",
        without="seen.workloads.may_be_wrong",
        test="test_only_proof_counts_while_a_witness_fails",
    ),
    "testimony: only proof while a listing may be the wrong one": Guard(
        code="seen.problems or seen.workloads.may_be_wrong",
        without="seen.problems",
        test="test_only_proof_counts_while_a_listing_may_be_the_wrong_one",
    ),
    "the cap: what a silent agent holds back": Guard(
        code="len(spent) + len(weak) + withheld",
        without="len(spent) + len(weak)",
        test="test_a_silent_agent_does_not_let_other_weak_removals_under_the_cap",
    ),
    "the cap: what Nomad holds back": Guard(
        code="bool(entry.allocation) and testimony is not None and testimony.failed",
        without="False",
        test="test_what_an_unvouched_nomad_holds_back_counts_against_the_cap",
    ),
    "exclusive: not for a switched context": Guard(
        code="displaced or len(self.sources) < len(listings)",
        without="len(self.sources) < len(listings)",
        test="test_exclusive_does_not_vouch_for_a_switched_context_that_explains_an_entry_by_chance",
    ),
    "exclusive: not for one cluster twice": Guard(
        code="len(self.sources) < len(listings)",
        without="False",
        test="test_exclusive_does_not_vouch_when_two_clusters_of_the_config_are_one",
    ),
    "row 2: a namesake in another cluster": Guard(
        code="self.pods.may_be_its_own(claim_key(entry), entry.node_address)",
        without="False",
        test="test_a_sick_pod_is_not_superseded_by_its_namesake_in_another_cluster",
    ),
    "row 3: a workload is remembered for one cluster": Guard(
        code="match.listing.source == sighting.source",
        without="True",
        test="test_a_pod_is_not_mistaken_for_the_holder_of_its_address_in_another_cluster",
        within="_is_another_workload",
    ),
    "row 3: a pod with new labels": Guard("not same_pod", "True", SAME_POD),
    "row 3: a pod with no address": Guard(
        "self._without_an_address.get((sighting.source, sighting.pod))", "None", SAME_POD
    ),
    "pods: a namesake is not remembered": Guard(
        code='"." not in name or f".{pod.namespace}.svc." in f"{name}."',
        without="True",
        test="test_a_pod_that_shares_the_first_label_of_an_outside_host_is_not_its_pod",
    ),
    "strangers: it has passed for long": Guard(
        code="self._known.get(key) == CONFIRMED",
        without="False",
        test="test_what_kept_passing_unlisted_stays_when_it_falls_sick",
    ),
    "row 9: a second look": Guard(
        code="pods.asked - since < SECOND_LOOK",
        without="False",
        test="test_critical_for_does_not_take_a_new_pod_whose_address_is_listed_late",
    ),
    "pods: a cluster that fails": Guard(
        code="return unheard(self.failure)",
        without="pass",
        test="test_one_cluster_that_fails_keeps_everything",
    ),
    "pods: the listing explains something": Guard(
        code="not self.explaining or any(listing.source not in self.explaining for listing in speaking)",
        without="False",
        test="test_a_listing_that_explains_nothing_removes_nothing",
    ),
    "pods: so does each that could hold it": Guard(
        code="listing.source not in self.explaining",
        without="False",
        test="test_each_cluster_that_could_hold_the_pod_must_be_vouched_for",
    ),
    "pods: it leaves nothing unexplained": Guard(
        code="self.unexplained.append(claim)",
        without="None",
        test="test_a_passing_entry_of_no_listed_pod_hints_at_another_cluster",
    ),
    "pods: nothing is hidden": Guard(
        code='HIDES_ENTRIES if self._hidden else ""',
        without='""',
        test="test_a_token_that_hides_entries_may_hide_that_hint",
    ),
    "pods: the source's identity": Guard("not speaking", "False", "test_what_one_cluster_listed_counts_for_no_other"),
    "pods: the clock does not overrule a doubt": Guard(
        code="self._vouching.may_be_a_pod(claim)",
        without="False",
        test="test_time_does_not_count_for_what_the_right_cluster_might_list",
        within="_about",
    ),
    "pods: the second look": Guard("self.asked - since >= SECOND_LOOK", "True", "test_an_absence_is_seen_twice"),
    "pods: inside pod_networks": Guard(
        code="any(within(address, listing.networks) for listing in self._listings)",
        without="True",
        test=RUNS,
    ),
    "pods: no node's address": Guard("address not in self.nodes", "True", NO_PODS_ADDRESS),
    "pods: no node's name": Guard(
        code="first_label(claim.address) not in self.nodes",
        without="True",
        test="test_a_host_name_counts_unless_it_is_a_nodes_or_a_domains",
    ),
    "pods: a host name among pods": Guard(
        code="claim.service in self._vouching.mixed_services",
        without="False",
        test="test_a_host_name_says_nothing_in_a_service_that_also_runs_elsewhere",
    ),
    "allocations: a vouched listing": Guard("not all(map(self._once_listed, unlisted))", "False", NOMADS_LISTING),
    "allocations: one that the token may see": Guard(
        code="entry.allocation not in self._listing.absent",
        without="False",
        test=NOMADS_LISTING,
    ),
    "allocations: lost stays unknown": Guard("earlier.status not in RUNNING", "False", OUT_OF_SIGHT),
    "allocations: the same cluster": Guard(
        code="earlier is None and digest(entry.allocation) in self._known",
        without="False",
        test="test_an_allocation_stays_if_the_listing_lacks_the_client_that_ran_it",
    ),
    "row 1: the node's own agent": Guard("is_agent_of(agent, node, address)", "True", f"{IMPOSTOR}[another node's]"),
    "row 1: asked twice": Guard(
        "knows(agent, entry.id, namespace_query(entry.namespace))",
        "False",
        f"{IMPOSTOR}[its own, which hides its list]",
    ),
    "row 2: a newer successor": Guard("newer.created > entry.modified", "True", TWIN),
    "row 2: no pod of its own": Guard(
        code="self._may_run_by_id(entry, newer)",
        without="False",
        test="test_an_entry_with_a_pod_of_its_own_is_not_superseded",
    ),
    "row 5: a check that passes": Guard(
        code='heard.append(alive("its agent runs its check, which passes"))',
        without="None",
        test="test_row_5_a_force_deleted_pod_that_still_passes_its_agents_check_stays",
    ),
    "row 7: only without Kubernetes": Guard(
        code="pods is None",
        without="True",
        test="test_row_7_is_not_used_once_kubernetes_is_configured",
        within="Witnesses",
    ),
    "row 8: proof only if once listed": Guard(
        code="not claim.critical and not once_listed",
        without="False",
        test="test_it_is_weak_if_there_is_no_other_cluster",
    ),
    "id: one node": Guard(
        code="len({entry.node for entry in found}) > 1",
        without="False",
        test="test_an_id_that_several_nodes_have_is_refused_without_a_node",
    ),
    "a node of Consul Enterprise": Guard(
        code='enterprise or node.get("Partition")',
        without="False",
        test="test_an_emptied_synthetic_node_goes_unless_it_may_have_other_namespaces",
    ),
    "the last look at pods": Guard(
        code="match.pod.uid not in judged",
        without="False",
        test="test_an_entry_that_a_new_pod_registers_again_after_the_plan_stays",
    ),
    "the last look at pods: one that fails": Guard(
        code="pods.may_be_pods(reusable)",
        without="()",
        test="test_an_entry_stays_if_the_last_listing_is_of_no_use[it fails]",
    ),
    "the last look at pods: an empty one": Guard(
        code="self._vouching.explaining <= explaining",
        without="True",
        test="test_an_entry_stays_if_the_last_listing_is_of_no_use[it is empty]",
    ),
    "the last look at pods: a slow one": Guard(
        code="context.clock() - asked > LONGEST_LISTING",
        without="False",
        test="test_an_entry_stays_if_the_last_listing_is_of_no_use[it is slow]",
    ),
    "a transaction is read back": Guard(
        code="_took_effect(consul, believed)",
        without="True",
        test="test_a_transaction_that_was_accepted_and_has_changed_nothing_is_a_failure",
    ),
}
