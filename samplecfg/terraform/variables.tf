variable "packaged_template" {
  description = "The path of the file that `sam package` wrote."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^s3://", yamldecode(file(var.packaged_template)).Resources.Layer.Properties.ContentUri))
    error_message = "This is not a packaged fleetmend template. Run `sam build` and `sam package --output-template-file FILE`, and give that file."
  }
}

variable "bucket" {
  description = "A bucket in the stack's region, such as the one that `sam package` used. The template goes there."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$", var.bucket))
    error_message = "Give the bucket's name alone, without s3:// or a path."
  }
}

variable "name" {
  description = "The stack's name."
  type        = string
  default     = "fleetmend"
  nullable    = false

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,46}$", var.name))
    error_message = "The name must begin with a letter, and have at most 47 letters, digits and hyphens."
  }

  validation {
    condition     = !can(regex("^(aws|amazon|amzn)", lower(var.name)))
    error_message = "The name may not begin with aws, amazon or amzn: AWS refuses such names for the stack's SSM documents."
  }
}

variable "mode" {
  description = "Whether a fix only reports (plan) or acts (apply), unless the config gives it a mode of its own."
  type        = string
  default     = "plan"
  nullable    = false

  validation {
    condition     = contains(["plan", "apply"], var.mode)
    error_message = "The mode is plan or apply."
  }
}

variable "parameters" {
  description = "The template's other parameters, by name. A list is one text with commas. Secrets are references."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = !contains(keys(var.parameters), "Mode")
    error_message = "Set Mode with the variable `mode`."
  }

  validation {
    condition     = alltrue([for value in values(var.parameters) : value != null])
    error_message = "No parameter may be null. Leave it out to get its default."
  }
}

variable "groups" {
  description = "The names of the Auto Scaling groups that get the hooks."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for group in var.groups : can(regex("^[^:]{1,255}$", group))])
    error_message = "Give each group's name, and not its ARN."
  }
}

variable "hold_launches" {
  description = "Whether a new host is held until it has joined its clusters. An instance refresh needs that."
  type        = bool
  default     = true
  nullable    = false
}

variable "cloudformation_role_arn" {
  description = "A role for CloudFormation to deploy with. By default it uses the caller's rights."
  type        = string
  default     = null

  validation {
    condition     = var.cloudformation_role_arn == null || can(regex("^arn:[a-z-]+:iam::[0-9]{12}:role/", var.cloudformation_role_arn))
    error_message = "Give the ARN of an IAM role."
  }
}

variable "tags" {
  description = "Tags for the stack. CloudFormation passes them on to its resources."
  type        = map(string)
  default     = {}
  nullable    = false
}
