"""Runs on a Salt master, in Salt's own Python, which may be 2.7. on_master.sh starts it; nothing imports it.

Its arguments are the operation, the master's config directory, the file for the result, and the operation's own
argument. That and the result are JSON, compressed and in base64.
"""

import base64
import collections
import hashlib
import json
import os
import re
import socket
import sys
import time
import zlib

import salt.client
import salt.config
import salt.exceptions
import salt.key
import salt.utils
import salt.version

try:
    from salt.utils.crypt import pem_finger
except ImportError:
    from salt.utils import pem_finger

FOLDERS = [
    ("accepted", "minions"),
    ("pending", "minions_pre"),
    ("rejected", "minions_rejected"),
    ("denied", "minions_denied"),
]
PUBLIC_KEY = re.compile(b"-----BEGIN [A-Z ]*PUBLIC KEY-----([A-Za-z0-9+/=\\s]{64,})-----END ")
UNUSABLE = "unusable"
ONLY_DENIED = "denied"
MOST_ADDRESSES = 20
OLDEST_SALT = (2017, 7)


class Keys:
    """The master's keys. They are read one by one, since Salt's own list of fingerprints stops at a bad file."""

    def __init__(self, opts):
        self.fingerprints = {}  # Of the accepted keys that can be used, by name.
        self.digests = {}  # The same, by a hash that does not depend on Salt's version or settings.
        self.denied = {}  # The digest of each denied key, or UNUSABLE.
        self.bad = []  # Each bad key's name, its state, and what is wrong with it.
        self._opts = opts
        self._manager = salt.key.Key(opts)
        self._in_cache = "keys.cache_driver" in opts  # From Salt 3008 on, a key need not be a file.
        listed = self._manager.list_keys()
        for state, folder in FOLDERS:
            for name in listed.get(folder, []):
                self._add(name, state, folder)

    def accepted(self):
        """The fingerprint of each accepted key, or UNUSABLE."""
        unusable = {name: UNUSABLE for name, state, _ in self.bad if state == "accepted"}
        return dict(list(self.fingerprints.items()) + list(unusable.items()))

    def _add(self, name, state, folder):
        if state == "denied":
            self.denied[name] = UNUSABLE
        try:
            text, fingerprint = self._from_cache(name, state) if self._in_cache else self._from_file(name, folder)
        except Exception as error:
            self.bad.append([name, state, "it cannot be read (%s)" % type(error).__name__])
            if self._in_cache and self.fingerprints.pop(name, None):  # Salt would fail every ping that names it.
                self.bad.append([name, "accepted", "Salt cannot read the %s key of that name" % state])
            return
        found = PUBLIC_KEY.search(text)
        if not found:
            self.bad.append([name, state, "it is not a public key" if text.strip() else "it is empty"])
            return
        digest = hashlib.sha256(b"".join(found.group(1).split())).hexdigest()[:8]
        if state == "accepted":
            self.fingerprints[name] = fingerprint.replace(":", "")[:8]
            self.digests[name] = digest
        elif state == "denied":
            self.denied[name] = digest

    def _from_cache(self, name, state):
        if state == "denied":
            text = self._manager.cache.fetch("denied_keys", name)[0].encode("utf-8")
        else:
            text = self._manager.cache.fetch("keys", name)["pub"].encode("utf-8")
        return text, text and pem_finger(key=text, sum_type=self._opts["hash_type"])

    def _from_file(self, name, folder):
        path = os.path.join(getattr(self._manager, "pki_dir", self._opts["pki_dir"]), folder, name)
        with open(path, "rb") as file:
            return file.read(), pem_finger(path, sum_type=self._opts["hash_type"])


def is_listening(opts):
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(opts["interface"], opts["interface"])
    try:
        socket.create_connection((host, int(opts["ret_port"])), 3).close()
    except (OSError, socket.error):  # In Python 2, neither is the other.
        return False
    return True


def list_keys(opts, with_details):
    """The first release asks for no details, and fails on them."""
    rotating = os.path.exists(os.path.join(opts["cachedir"], ".dfn"))  # Salt's note to itself to rotate.
    keys = Keys(opts)
    listing = {
        "keys": keys.fingerprints,
        "rotating": rotating,
        "running": is_listening(opts),
        "version": salt.version.__version__,
    }
    if with_details:
        listing["bad_keys"] = keys.bad
        listing["digests"] = [keys.digests[name] for name in sorted(keys.fingerprints)]
        # A denied key's file can outlast its acceptance.
        listing["denied"] = {name: found for name, found in keys.denied.items() if found != keys.digests.get(name)}
    return listing


def ping(opts, asked):
    """The addresses of each minion that answers within the timeout."""
    client = salt.client.LocalClient(mopts=opts)
    # A real list: Salt's command line would split an id at a comma, or read it as a glob.
    job = client.run_job(asked["ids"], ["test.ping", "grains.get"], [[], ["ipv4"]], "list", timeout=5, listen=True)
    if not job:
        die("the Salt master did not take the job")
    silent, answers = set(asked["ids"]), {}
    end = time.time() + asked["timeout"]
    while silent and time.time() < end:
        event = client.event.get_event(wait=0.2, tag="salt/job/%s/ret/" % job["jid"]) or {}
        if event.get("id") in silent:
            silent.remove(event["id"])
            answers[event["id"]] = addresses_in(event.get("return"))
    return answers


def addresses_in(answer):
    """A minion can return anything."""
    addresses = answer.get("grains.get") if isinstance(answer, dict) else None
    return addresses[:MOST_ADDRESSES] if isinstance(addresses, list) else []


def delete(opts, asked):
    """Deletes the keys that are still as asked, in one call and so with one rotation. Returns the rest.

    Each name has its accepted key's fingerprint, or a list of that and its denied key's digest.
    """
    fingerprints = {name: given[0] if isinstance(given, list) else given for name, given in asked.items()}
    digests = {name: given[1] for name, given in asked.items() if isinstance(given, list)}
    keys = Keys(opts)
    accepted = keys.accepted()
    unchanged = [name for name, fingerprint in fingerprints.items() if accepted.get(name) == fingerprint]
    denied = [name for name in unchanged if name in digests and keys.denied.get(name) == digests[name]]
    if unchanged:
        # In this order, because after a crash only an accepted key is found again.
        both = collections.OrderedDict([("minions_denied", denied), ("minions", unchanged)])
        salt.key.Key(opts).delete_key(match_dict=both)
    left = Keys(opts)
    remaining = {name: ONLY_DENIED for name in digests if name in left.denied}
    remaining.update((name, fingerprint) for name, fingerprint in left.accepted().items() if name in asked)
    return remaining


def write_result(path, result):
    try:
        with open(path, "wb") as file:
            file.write(base64.b64encode(zlib.compress(json.dumps(result).encode())))
    except (OSError, IOError) as error:  # In Python 2, neither is the other.
        die("cannot write the result (%s); is the disk full?" % error.strerror)


def die(why):
    sys.exit("fleetmend: " + " ".join(why.split()))


def main(operation, directory, result_file, packed_argument):
    if tuple(salt.version.__version_info__[:2]) < OLDEST_SALT:
        die("Salt %s is too old; 2017.7 is the oldest that works" % salt.version.__version__)
    opts = salt.config.master_config(os.path.join(directory, "master"))
    argument = json.loads(zlib.decompress(base64.b64decode(packed_argument)).decode("utf-8"))
    try:
        result = {"keys": list_keys, "ping": ping, "delete": delete}[operation](opts, argument)
    except salt.exceptions.SaltException as error:
        die("the Salt master is not answering: %s" % error)
    write_result(result_file, result)


main(*sys.argv[1:])
