from fleetmend import handler_for

handler = handler_for("etcd-members")
