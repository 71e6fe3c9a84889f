"""A Salt engine that tells EventBridge when this master starts or rotates its key.

Put it in /srv/salt/engines, with master.conf as /etc/salt/master.d/fleetmend.conf. The host needs the AWS CLI, and
its role needs events:PutEvents on the default bus.
"""

import json
import logging
import subprocess
import time

import salt.utils.event

log = logging.getLogger(__name__)


def start(region, instance_file="/var/lib/cloud/data/instance-id"):
    try:
        with open(instance_file) as file:
            detail = {"instance-id": file.read().strip()}
    except OSError:
        detail = {}  # Every master is then woken.
    opts = globals()["__opts__"]
    with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=True) as bus:
        # A start makes a new key too, but fires no event.
        _announce("Salt Master Started", detail, region)
        for event in bus.iter_events(full=True, auto_reconnect=True):
            if event["tag"] == "key" and event["data"].get("rotate_aes_key"):
                _announce("Salt Key Rotated", detail, region)


def _announce(kind, detail, region):
    entries = json.dumps([{"Source": "fleetmend.salt", "DetailType": kind, "Detail": json.dumps(detail)}])
    command = ["aws", "events", "put-events", "--region", region, "--output", "json", "--entries", entries]
    for pause in (1, 5, 25, 0):
        try:
            if not json.loads(subprocess.check_output(command, timeout=30))["FailedEntryCount"]:
                return
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            log.warning("fleetmend: cannot send %s: %s", kind, error)
        time.sleep(pause)
    log.error("fleetmend: %s was not sent; the next sweep wakes the minions", kind)
