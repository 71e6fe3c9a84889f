from fleetmend import handler_for

handler = handler_for("vault-peers")
