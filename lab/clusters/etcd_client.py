"""An etcd client. As a program it writes until its input ends, in a process that the lab's own load cannot stall."""

import base64
import json
import select
import ssl
import sys
import time
from http.client import HTTPException, HTTPSConnection
from itertools import cycle


def client(identity):
    """A function that calls a member with the key and certificate in this file."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.load_cert_chain(identity)

    def call(address, path, body=None, timeout=3):
        connection = HTTPSConnection(address, 2379, context=context, timeout=timeout)
        try:
            connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
            answer = connection.getresponse()
            if answer.status != 200:
                raise OSError(answer.read())
            return json.loads(answer.read())
        except HTTPException as error:
            raise OSError(error) from error
        finally:
            connection.close()

    return call


def write(prefix, addresses, identities):
    """After an error or 100 ms of silence it tries the next member, and then the next certificate."""
    routes = cycle([(call, address) for call in map(client, identities) for address in addresses])
    (call, address), keys, stall, last = next(routes), [], 0, time.monotonic()
    while True:
        key = base64.b64encode(f"{prefix}{time.monotonic_ns()}".encode()).decode()
        try:
            call(address, "/v3/kv/put", {"key": key, "value": key}, timeout=0.1)
            keys.append(key)
            stall, last = max(stall, time.monotonic() - last), time.monotonic()
        except OSError:
            call, address = next(routes)
            if time.monotonic() - last < 10:
                continue
        if select.select([sys.stdin], [], [], 0.02)[0]:
            return {"keys": keys, "stall": max(stall, time.monotonic() - last)}


if __name__ == "__main__":
    print(json.dumps(write(*json.loads(sys.argv[1]))))
