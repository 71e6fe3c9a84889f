"""`doctor --deep`: the plain checks, a probe through the whole stack, and the rights that cannot be tried."""

from collections.abc import Callable
from functools import partial

from fleetmend.app.doctor import DoctorAnswer, summary
from fleetmend.cli.doctor.deployment import Deployment, LacksRight, checked, could_not_check
from fleetmend.cli.doctor.functions import checks_of, distinct
from fleetmend.cli.doctor.hops import Hops
from fleetmend.cli.doctor.needs import function_roles
from fleetmend.cli.doctor.rights import Rights
from fleetmend.cli.doctor.rules import Wiring
from fleetmend.cli.stack import Stack
from fleetmend.core.checks import Finding
from fleetmend.core.errors import UsageError
from fleetmend.core.wording import counted
from fleetmend.fixes.registry import BUILT_IN

NOT_PROVEN = (
    "That AWS sends its real events, or that a schedule fires. A probe matches another branch of each pattern. "
    "`fleetmend status` shows each fix's last sweep.",
    "That other accounts forward their events, or that a Salt master sends its own.",
    "That a real change is allowed. Rights are simulated, which leaves out the policies of VPC endpoints and KMS keys.",
    "That a person gets the notification, or an alarm. Look for the test in your inbox or channel.",
)
_OLD_LOCATIONS = {None: "us-east-1", "EU": "eu-west-1"}
"""S3 names every other region as the rest of AWS does."""


def examine_deeply(stack: Stack, *, patience: float, say: Callable[[str], None]) -> DoctorAnswer:
    """`say` hears what is being done."""
    deployment = Deployment(stack.name)
    _refuse_unless_ready(stack, deployment)
    try:
        has_a_bucket = "EtcdUploadRule" in deployment.parts
    except LacksRight as error:
        return summary([could_not_check("stack", "parts", error)])
    hops = Hops(stack, deployment, patience=patience)

    say("calling each function")
    checks = hops.to_functions()
    answering = [fix for fix in stack.fixes if fix in hops.answering]

    say("reading the rules and the queues")
    wiring = Wiring(deployment, answering=hops.answering, noting=hops.noting)
    rules = wiring.rules()
    checks += [*wiring.queues.values(), *wiring.unknown_rules(), *(check for rule in rules for check in rule.checks)]
    checks.append(checked("queue", "of dead letters", partial(_dead_letters, deployment)))
    if has_a_bucket:
        checks.append(checked("bucket", "sends events", partial(_bucket, deployment)))

    say("following a probe through each rule")
    checks += hops.through_rules(rules)
    say("following a probe through the state machine")
    checks += hops.through_machine([spec.name for spec in BUILT_IN if spec.workflow and spec.name in answering])
    say("simulating the roles' rights")
    checks += Rights(deployment).checks()
    say("asking each function for its own checks")
    checks += checks_of(stack, distinct(answering), lambda fix: hops.ask(fix, "examine"))
    say("sending a test notification")
    checks += [*hops.to_people(), checked("topic", "subscriptions", partial(_subscriptions, deployment))]
    return {**summary(checks), "not_proven": NOT_PROVEN}


def _refuse_unless_ready(stack: Stack, deployment: Deployment) -> None:
    """An earlier release's function would take a probe for a bad event, and make a dead letter of it."""
    if not stack.fixes:
        raise UsageError(f"the stack {stack.name} has no function to probe: deploy it with a system turned on")
    if deployment.status.endswith(("_IN_PROGRESS", "_FAILED")):
        raise UsageError(
            f"the stack {stack.name} is in the state {deployment.status}, so nothing was sent. "
            "Try again once a deployment has ended well"
        )
    if not function_roles(deployment):
        raise UsageError(
            f"the stack {stack.name} runs an earlier release, which knows no probes, so nothing was sent. "
            "Deploy this version over it, or leave out --deep"
        )


def _dead_letters(deployment: Deployment) -> Finding:
    which = {"QueueUrl": deployment.parts["DeadLetters"], "AttributeNames": ["ApproximateNumberOfMessages"]}
    found = deployment.find("sqs", "get_queue_attributes", **which)
    if found is None:
        detail = "it has been deleted, so an event that fails is lost, with no alarm"
        return Finding("failed", detail, f"create it again, as template.yaml has it. {deployment.how_to_see_drift()}")
    if count := int(found["Attributes"]["ApproximateNumberOfMessages"]):
        detail = f"{counted(count, 'event has', 'events have')} been given up, and the alarm is silent about more"
        return Finding("warning", detail, "read and empty the queue, as docs/runbook.md#deadlettersalarm says")
    return Finding("ok", "empty")


def _bucket(deployment: Deployment) -> Finding:
    bucket = deployment.parameters["EtcdBucket"]
    if "EventBridgeConfiguration" not in deployment.call("s3", "get_bucket_notification_configuration", Bucket=bucket):
        detail = f"{bucket} sends no events to EventBridge, so a new certificate waits for the next sweep"
        return Finding("failed", detail, "turn on Amazon EventBridge in the bucket's properties")
    location = deployment.call("s3", "get_bucket_location", Bucket=bucket)["LocationConstraint"]
    region = _OLD_LOCATIONS.get(location, location)
    if region != deployment.region:
        detail = f"{bucket} sends its events to {region}, where the stack does not hear them unless you forward them"
        return Finding(
            "warning", detail, f"forward them to the default bus in {deployment.region}, or use a bucket there"
        )
    return Finding("ok", bucket)


def _subscriptions(deployment: Deployment) -> Finding:
    topic = deployment.outputs["Topic"]
    found = deployment.pages("sns", "list_subscriptions_by_topic", "Subscriptions", TopicArn=topic)
    states = [subscription["SubscriptionArn"] for subscription in found]  # An endpoint may be a secret URL.
    confirmed = sum(state.startswith("arn:") for state in states)
    if waiting := states.count("PendingConfirmation"):
        detail = f"{counted(waiting, 'subscription is', 'subscriptions are')} not confirmed"
        consequence = "" if confirmed else ", so nobody gets the alarms"
        return Finding("warning", detail + consequence, "follow the link in the message from AWS Notifications")
    if not confirmed:
        advice = f"set the stack's parameter Email, or subscribe to {topic}"
        return Finding("warning", "it has no subscription, so nobody gets the alarms", advice)
    return Finding("ok", f"{confirmed} confirmed")
