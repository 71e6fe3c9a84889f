from fleetmend import handler_for

handler = handler_for("host-join")
