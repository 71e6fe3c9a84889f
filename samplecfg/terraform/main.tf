# Deploys the packaged template as one CloudFormation stack. See docs/terraform.md.

locals {
  defaults = {
    for name, parameter in yamldecode(file(var.packaged_template)).Parameters : name => tostring(parameter.Default)
  }
  unknown = setsubtract(keys(var.parameters), keys(local.defaults))

  # The provider watches only the parameters that it sends. With the defaults among them, a plan shows any change
  # that was made in the console.
  parameters = merge(local.defaults, var.parameters, { Mode = var.mode })
}

data "aws_s3_bucket" "this" {
  bucket = var.bucket
}

# CloudFormation takes only 51,200 bytes in a request, and the template is larger.
resource "aws_s3_object" "template" {
  bucket = var.bucket
  key    = "${var.name}/template-${filesha256(var.packaged_template)}.yaml" # Only a new URL updates the stack.
  source = var.packaged_template

  lifecycle {
    create_before_destroy = true
    ignore_changes        = [source] # The same content at another path, as in another checkout, is no change.
  }
}

resource "aws_cloudformation_stack" "this" {
  name         = var.name
  template_url = "https://${data.aws_s3_bucket.this.bucket_regional_domain_name}/${aws_s3_object.template.key}"
  parameters   = local.parameters
  capabilities = ["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"] # For its roles, and for SAM's transform.
  iam_role_arn = var.cloudformation_role_arn
  tags         = var.tags

  # Lambda can take long to give up a function's network interfaces.
  timeouts {
    update = "60m"
    delete = "60m"
  }

  lifecycle {
    precondition {
      condition     = length(local.unknown) == 0
      error_message = "The template has no parameter ${join(" or ", local.unknown)}. docs/deploying.md lists its parameters."
    }
  }
}
