"""`{"doctor": true}`: the doctor's checks from inside a function, and those that only a function has."""

import json
import os
import uuid

from fleetmend.aws.driver import ended
from fleetmend.core.errors import FleetmendError, UsageError
from fleetmend.core.model import Json
from fleetmend.fixes import FIXES
from fleetmend.fixes.context import Context
from fleetmend.fixes.doctor import Doctor, remedy, row, summary


def checkup(fix: str, event: Json) -> Json:
    if "function" in event:  # The state machine, answering the check below.
        return ended("done", "the state machine can call this function")
    if event["doctor"] is not True or len(event) > 1:
        raise UsageError('event: doctor: expected exactly {"doctor": true}')
    try:
        doctor = Doctor(Context.load(os.environ), [fix])
    except FleetmendError as error:
        return summary([row("config", "readable", ("failed", str(error), remedy(error)))])
    doctor.examine()
    aws = doctor.context.aws
    if FIXES[fix].workflow and (machine := os.environ.get("FLEETMEND_MACHINE")):
        state = json.dumps({"retry_after": 0, "doctor": True, "function": os.environ.get("AWS_LAMBDA_FUNCTION_NAME")})
        doctor.check(
            "aws",
            "state machine",
            lambda: aws.call(
                "stepfunctions", "start_execution", stateMachineArn=machine, name=f"doctor-{uuid.uuid4()}", input=state
            ),
        )
    if queue := os.environ.get("FLEETMEND_QUEUE"):
        doctor.check(
            "aws", "queue", lambda: aws.call("sqs", "get_queue_attributes", QueueUrl=queue, AttributeNames=["QueueArn"])
        )
    if webhook := os.environ.get("FLEETMEND_WEBHOOK"):
        doctor.check("aws", "webhook's secret", lambda: bool(doctor.context.references.file(webhook, "webhook")))
    return summary(doctor.checks)
