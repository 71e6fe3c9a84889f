"""A stand-in for a Slack webhook."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Slack:
    """`posts` gets each body. One that says "fail the webhook" is answered with HTTP 500, the others with `status`."""

    def __init__(self):
        self.posts, self.status, slack = [], 200, self
        self.answering = threading.Event()
        """While it is cleared, a post hangs."""
        self.answering.set()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = 500 if b"fail the webhook" in body else slack.status
                slack.posts.append(json.loads(body))
                slack.answering.wait()
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}/hunter2"

    @property
    def subjects(self):
        return [post["text"].partition("\n")[0] for post in self.posts]

    @property
    def texts(self):
        """Each on one line, so that a test need not know where its sentences were wrapped."""
        return [" ".join(post["text"].split()) for post in self.posts]

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


def webhook(lab):
    """Returns the posts of a `Slack` whose URL is in the secret fleetmend/webhook."""
    slack = Slack()
    lab.closing.callback(slack.close)
    lab.cloud.client("secretsmanager").create_secret(Name="fleetmend/webhook", SecretString=slack.url + "\n")
    return slack.posts
