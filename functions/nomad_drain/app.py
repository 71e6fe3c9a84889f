from fleetmend.aws.runtime import handler_for

handler = handler_for("nomad-drain")
