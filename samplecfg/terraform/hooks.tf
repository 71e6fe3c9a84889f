# The hooks of ../lifecycle-hook.yaml, for each group. They refer to the stack, so they are made after it and removed
# before it: no host waits for a stack that is not there.

locals {
  groups = toset(var.groups)

  has_host_fixes = local.parameters.Etcd == "true" || anytrue([
    for name in ["ConsulAddress", "NomadAddress", "VaultAddress"] : local.parameters[name] != ""
  ])

  # NomadGroups as a regular expression. Only * and ? are special in it.
  answered_groups = "^\\Q${replace(replace(local.parameters.NomadGroups, "*", "\\E.*\\Q"), "?", "\\E.\\Q")}\\E$"
}

resource "aws_autoscaling_lifecycle_hook" "drain" {
  for_each = local.groups

  autoscaling_group_name = each.key
  name                   = local.parameters.NomadHookName
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  notification_metadata  = aws_cloudformation_stack.this.name # Any other stack then leaves the hook alone.
  heartbeat_timeout      = 300                                # If fleetmend is silent for this long, the host goes.
  default_result         = "CONTINUE"

  lifecycle {
    replace_triggered_by = [aws_cloudformation_stack.this.id]

    precondition {
      condition     = local.has_host_fixes
      error_message = "Nothing would answer the hooks of ${each.key}. The stack needs Consul, Nomad, etcd or Vault for that."
    }

    precondition {
      condition     = can(regex(local.answered_groups, each.key))
      error_message = "The stack would not answer the hooks of ${each.key}, because NomadGroups is ${local.parameters.NomadGroups}."
    }
  }
}

resource "aws_autoscaling_lifecycle_hook" "join" {
  for_each = var.hold_launches ? local.groups : toset([])

  # AWS terminates a host that is held when its launch hook is removed. So this hook goes before the drain's.
  autoscaling_group_name = aws_autoscaling_lifecycle_hook.drain[each.key].autoscaling_group_name
  name                   = local.parameters.JoinHookName
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_LAUNCHING"
  notification_metadata  = aws_cloudformation_stack.this.name
  heartbeat_timeout      = 600        # If fleetmend is silent for this long, the host goes into service.
  default_result         = "CONTINUE" # With ABANDON, an outage of fleetmend would terminate every new host.

  lifecycle {
    replace_triggered_by = [aws_cloudformation_stack.this.id]

    precondition {
      condition     = local.parameters.JoinHookName != local.parameters.NomadHookName
      error_message = "JoinHookName and NomadHookName must differ, or the launch hook of ${each.key} would overwrite its terminate hook."
    }
  }
}
