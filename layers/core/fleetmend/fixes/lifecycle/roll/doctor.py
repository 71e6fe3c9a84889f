"""The doctor's check that Auto Scaling groups can be read."""

from collections.abc import Collection

from fleetmend.core.checks import Examiner


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    aws = doctor.context.aws
    doctor.check("aws", "Auto Scaling", lambda: aws.call("autoscaling", "describe_auto_scaling_groups", MaxRecords=1))
