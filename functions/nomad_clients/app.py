from fleetmend import handler_for

handler = handler_for("nomad-clients")
