# nomad acl policy apply fleetmend nomad-policy.hcl
# Nomad's raft endpoints take only a management token: see `management_token` in docs/configuration.md.

# List and purge nodes.
node {
  policy = "write"
}

# Force-leave.
agent {
  policy = "write"
}

# Autopilot's health report.
operator {
  policy = "read"
}

namespace "*" {
  capabilities = [
    # Which allocations have ended, and whether drained work runs again.
    "list-jobs",
    "read-job",

    # Which clients hold a claim on a CSI volume.
    "csi-list-volume",
    "csi-read-volume",

    # Optional: remove the service registrations of allocations that have ended. Without it they are only reported.
    # Nomad 1.11.2 and later have a capability for just that. An older Nomad rejects a policy that names it.
    # "delete-service-registration",
    #
    # An older Nomad asks for this one instead. It lets the token run any job on any client, so weigh that first.
    # "submit-job",
  ]
}
