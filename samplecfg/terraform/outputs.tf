output "name" {
  description = "The stack's name, for `fleetmend --stack`."
  value       = aws_cloudformation_stack.this.name
}

output "topic_arn" {
  description = "The SNS topic of the notifications and alarms."
  value       = aws_cloudformation_stack.this.outputs["Topic"]
}

output "table" {
  description = "The DynamoDB table of the state and the audit record. It outlives the stack."
  value       = aws_cloudformation_stack.this.outputs["Table"]
}

output "role_arns" {
  description = "The ARN of each role, by a name such as VaultPeersRole: for Vault's AWS login, EKS and key policies."
  value = {
    for name, arn in aws_cloudformation_stack.this.outputs : trimsuffix(name, "Arn") => arn if endswith(name, "RoleArn")
  }
}

output "outputs" {
  description = "Every output of the stack, by name."
  value       = aws_cloudformation_stack.this.outputs
}
