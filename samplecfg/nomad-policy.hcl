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

# Which allocations have ended, and whether drained work runs again.
namespace "*" {
  capabilities = ["list-jobs", "read-job"]
}
