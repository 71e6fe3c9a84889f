"""A stand-in for a Slack webhook, whose URL is in the secret fleetmend/webhook."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def webhook(lab):
    """Returns a list that gets each post's body. A post that says "fail the webhook" is answered with HTTP 500."""
    posts = []

    class Slack(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            posts.append(json.loads(body))
            self.send_response(500 if b"fail the webhook" in body else 200)
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Slack)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    lab.closing.callback(server.server_close)
    lab.closing.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}/hunter2"
    lab.cloud.client("secretsmanager").create_secret(Name="fleetmend/webhook", SecretString=url + "\n")
    return posts
