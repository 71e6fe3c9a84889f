"""The guards of the Nomad clean-ups, each with the test that must fail without it."""

from lab.mutants.guard import Guard

BLIND = "test_no_failed_read_lets_a_claimant_go"
VERSIONS = "test_a_claim_keeps_a_client_unless_it_and_the_servers_are_new_enough"
SUCCESSOR = "test_only_a_newer_ready_node_in_the_same_place_replaces_a_down_one"
REJOIN_EXEMPT = "test_an_exemption_keeps_the_old_record"
REJOIN_BLIND = "test_a_failed_read_keeps_the_old_record"
REJOIN_LAST_LOOK = "test_a_rejoin_is_looked_at_again_before_the_purge"
OWN_ENTRY = "test_a_region_that_may_have_its_own_entry_is_not_retired"
ENDED = "test_a_registration_goes_only_if_its_allocation_has_ended"
SERVICE_EXEMPT = "test_an_exemption_keeps_a_registration"
SERVICE_LAST_LOOK = "test_a_registration_is_looked_at_again_before_it_is_deleted"
GATEWAY = "test_a_write_that_a_gateway_answers_ends_failed"

GUARDS = {
    "claims: a claim": Guard(
        code='node["ID"] in volume.nodes',
        without="False",
        test="test_a_client_is_kept_until_its_claim_is_released",
    ),
    "claims: a collected allocation": Guard(
        code="volume.untraced",
        without="False",
        test="test_a_claim_whose_allocation_was_collected_keeps_the_clients_of_its_plugin",
    ),
    "claims: an old client": Guard(code="_version(node) < RELEASES_CLAIMS_SINCE", without="False", test=VERSIONS),
    "claims: an old server": Guard(
        code="oldest_build(nomad.members()) < RELEASES_CLAIMS_SINCE", without="False", test=VERSIONS
    ),
    "claims: every namespace": Guard(
        code="oldest_build(nomad.members()) < LISTS_ALL_NAMESPACES_SINCE",
        without="False",
        test="test_a_nomad_that_cannot_list_all_namespaces_at_once_is_asked_for_each",
    ),
    "claims: unread, with a plugin": Guard(
        code="_plugins(node) or not nomad.reads_every_namespace()",
        without="not nomad.reads_every_namespace()",
        test="test_a_token_that_cannot_see_claims_keeps_the_client_and_names_the_right",
    ),
    "claims: unread, with an allocation": Guard(
        code='any(map(asks_for_a_volume, nomad.allocations_on(node["ID"])))', without="False", test=BLIND
    ),
    "claims: allocations that the token hides": Guard(
        code="not nomad.reads_every_namespace()",
        without="False",
        test="test_a_claimant_stays_if_the_token_hides_its_allocation_too",
    ),
    "claims: the last look": Guard(
        code="action.key in claims",
        without="False",
        test="test_a_claim_that_shows_after_the_plan_stops_the_purge",
    ),
    "claims: the roll's purge": Guard(
        code="claims_at_risk(nomad, [judged] if judged else [])",
        without="{}",
        test="test_the_rolls_purge_leaves_a_claimant",
    ),
    "rejoined: the same HTTPAddr": Guard(code='new["HTTPAddr"] == old["HTTPAddr"]', without="True", test=SUCCESSOR),
    "rejoined: down, and ready": Guard(
        code='(old["Status"], new["Status"]) == ("down", "ready")', without="True", test=SUCCESSOR
    ),
    "rejoined: newer": Guard(code='new["CreateIndex"] > old["CreateIndex"]', without="True", test=SUCCESSOR),
    "rejoined: one host": Guard(
        code="rejoined.on_one_host(survey, node, successor.id)",
        without="True",
        test="test_records_of_two_instances_are_not_one_client",
    ),
    "rejoined: the grace time": Guard(
        code="survey.now < (end := survey.died(node) + grace)",
        without="False",
        test="test_an_old_record_stays_for_the_grace_time",
    ),
    "rejoined: weak evidence": Guard(
        code="gone(why, weak=True)",
        without="gone(why)",
        test="test_the_old_record_goes_on_weak_evidence_though_its_instance_runs",
        within="from_its_successor",
    ),
    "rejoined: an exempt record": Guard(
        code="exempted(survey, node)", without="False", test=REJOIN_EXEMPT, within="verdict"
    ),
    "rejoined: an exempt successor": Guard(code="exempted(survey, successor)", without="False", test=REJOIN_EXEMPT),
    "rejoined: an exempt instance": Guard(
        code="holder.ignored", without="False", test=REJOIN_EXEMPT, within="from_its_successor"
    ),
    "rejoined: an unknown allocation": Guard(
        code='allocation["ClientStatus"] == "unknown"',
        without="False",
        test="test_an_unknown_allocation_keeps_the_old_record",
        within="_from_its_allocations",
    ),
    "rejoined: a claim": Guard(
        code='[testimony, claims[node["ID"]]]',
        without="[testimony]",
        test="test_a_claim_keeps_the_old_record_on_any_version",
    ),
    "rejoined: hidden allocations": Guard(code="not sees_all", without="False", test=REJOIN_BLIND),
    "rejoined: unread allocations": Guard(
        code='unheard(f"its allocations cannot be read: {error}")', without='unknown("")', test=REJOIN_BLIND
    ),
    "rejoined: a last look at the successor": Guard(
        code='not rejoined.replaces(successor, action.data["node"])', without="False", test=REJOIN_LAST_LOOK
    ),
    "rejoined: a last look at the allocations": Guard(
        code="needed.get(action.key, ())", without="()", test=REJOIN_LAST_LOOK
    ),
    "regions: a server that may run": Guard(
        code="not _accounted_for(survey, other, grace)",
        without="False",
        test="test_a_region_with_a_server_whose_instance_runs_is_not_retired",
    ),
    "regions: only proof for a server that is not in question": Guard(
        code="survey.in_question(server)",
        without="True",
        test="test_an_event_takes_only_proof_for_the_rest_of_a_region",
    ),
    "regions: an entry of its own": Guard(code="region in by_region", without="False", test=OWN_ENTRY),
    "regions: a silent entry": Guard(code="by_region.items()", without="()", test=OWN_ENTRY, within="from_the_config"),
    "regions: an id of its own": Guard(
        code='f"{region}/{node.id}"',
        without="node.id",
        test="test_a_server_outside_ec2_is_not_judged_by_another_regions_server_with_its_id",
    ),
    "regions: the cap's share": Guard(
        code='"region" not in node.data',
        without="True",
        test="test_other_regions_do_not_raise_this_regions_cap",
    ),
    "regions: the last look": Guard(
        code="member.alive",
        without="False",
        test="test_a_region_that_gets_a_server_after_the_plan_is_not_pruned",
        within="erase_foreign",
    ),
    "registrations: lost is not ended": Guard(code='allocation["ClientStatus"] in ENDED', without="True", test=ENDED),
    "registrations: a lost client": Guard(
        code='node["Status"] != "ready"', without="False", test=ENDED, within="_from_its_allocation"
    ),
    "registrations: an exempt service": Guard(
        code="exempt(tags)", without="False", test=SERVICE_EXEMPT, within="_testimony_about"
    ),
    "registrations: an exempt node": Guard(
        code='exempt((node or {}).get("Meta"))', without="False", test=SERVICE_EXEMPT, within="_testimony_about"
    ),
    "registrations: an exempt instance": Guard(
        code='registration["NodeID"] in exempt_nodes', without="False", test=SERVICE_EXEMPT
    ),
    "registrations: a last look at its index": Guard(
        code='current["ModifyIndex"] != judged["ModifyIndex"]', without="False", test=SERVICE_LAST_LOOK
    ),
    "registrations: a last look at its allocation": Guard(
        code="not last_look.removes", without="False", test=SERVICE_LAST_LOOK, within="_delete"
    ),
    "registrations: the read-back": Guard(
        code="if_it_stays.keys() & registrations_of(nomad, service)", without="set()", test=GATEWAY
    ),
    "absence needs Nomad's own words": Guard(
        code='str(error).endswith(f"{kind} not found")',
        without="True",
        test="test_an_allocation_that_the_token_may_not_see_keeps_its_registration",
    ),
    "a gateway's answer": Guard(
        code="self.call(method, *path, body=None, via=via, **query) is not None",
        without="self.call(method, *path, body=None, via=via, **query) and False",
        test=GATEWAY,
    ),
    "EC2: only the configured VPCs": Guard(
        code='raw.get("VpcId") in aws.account.vpcs',
        without="True",
        test="test_an_address_in_another_vpc_has_no_holder",
    ),
}
