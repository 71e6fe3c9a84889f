from fleetmend import handler_for
from stale_dns import SPEC

handler = handler_for(SPEC)
