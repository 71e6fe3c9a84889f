"""SSM Run Command: the template's real scripts run, unprivileged, with stand-ins for `systemctl` and `aws`."""

import json
import re
import signal
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from botocore.exceptions import ClientError

from lab.aws.cloud import AwsError
from lab.aws.template import Template
from lab.process import PATH, UNPRIVILEGED, hand_over
from lab.programs import program

_STAND_IN = """#!/bin/sh
printf '%s\\0' "${0##*/}" "$@" | curl --silent --fail --noproxy '*' --data-binary @- "$LAB_HOST_URL"
"""
FULL_DISK = "trap '' XFSZ; ulimit -f 0"
"""After these commands a shell and its children can create files, but every write to one fails."""


class Ssm:
    def __init__(self, lab):
        self.lab, self.offline = lab, set()
        self.full_disks = set()
        """The ids of the hosts whose scripts cannot write."""
        self.sent = []
        """Each command's host, parameters and script."""
        self.restarts = []
        """Each restart's host and unit."""
        self.outputs, self.events, self._deliveries = {}, [], {}
        self.before = lambda host, parameters: None
        """Called as a command reaches its host. If it returns False, the command is held back."""
        everything = Template({"Etcd": "true", "Salt": "true"})
        self._documents = {
            found["Name"]: found["Content"] for found in everything.of_type("AWS::SSM::Document").values()
        }
        self.bin = lab.directory / "bin"
        self.bin.mkdir()
        for name in ("systemctl", "aws"):
            (self.bin / name).write_text(_STAND_IN)
            (self.bin / name).chmod(0o755)
        for name in ("curl", "openssl"):
            (self.bin / name).symlink_to(program(name))
        hand_over(self.bin)
        self._serve()
        for name in ("SendCommand", "GetCommandInvocation", "DescribeInstanceInformation"):
            answer = getattr(self, "_" + re.sub(r"\B([A-Z])", r"_\1", name).lower())
            lab.cloud.stand_ins[f"ssm:{name}"] = lambda body, _, answer=answer: (
                json.dumps(answer(json.loads(body))),
                {},
            )

    def reset(self):
        """Forget what was sent and announced, and deliver every command again."""
        for record in (self.offline, self.full_disks, self.sent, self.restarts, self.outputs, self.events):
            record.clear()
        self.before = lambda host, parameters: None

    def environment(self, host):
        return {
            "PATH": f"{self.bin}:{PATH}",
            "HOME": str(host.directory),
            "FLEETMEND_HOME": str(host.directory / "fleetmend"),
            "LAB_HOST_URL": f"{self._url}/{host.directory.name}",
        } | getattr(host, "environment", {})

    def execute(self, host, script):
        if host.id in self.full_disks:
            script = f"{FULL_DISK}\n{script}"
        arguments = {"cwd": host.directory, "env": self.environment(host), "capture_output": True, "text": True}
        return subprocess.run(["sh"], input=f"{{\n{script}\n}} </dev/null", timeout=60, **arguments, **UNPRIVILEGED)

    def _online(self):
        return {host.id: host for host in self.lab.hosts if not host.terminated and host.id not in self.offline}

    def _describe_instance_information(self, request):
        (ids,) = (given["Values"] for given in request["Filters"])
        status = {instance: "Online" if instance in self._online() else "ConnectionLost" for instance in ids}
        return {"InstanceInformationList": [{"InstanceId": key, "PingStatus": value} for key, value in status.items()]}

    def _send_command(self, request):
        documents = self._documents | {
            name: found for stack in self.lab.stacks for name, found in stack.documents.items()
        }
        if request["DocumentName"] not in documents:
            raise AwsError("InvalidDocument", request["DocumentName"])
        document, given = documents[request["DocumentName"]], {k: v[0] for k, v in request["Parameters"].items()}
        values = {name: given.pop(name, spec.get("default")) for name, spec in document["parameters"].items()}
        for name, spec in document["parameters"].items():
            value = values[name]
            allowed = (
                value in spec["allowedValues"]
                if "allowedValues" in spec
                else re.search(spec["allowedPattern"], value or "")
            )
            if given or not allowed or len(json.dumps(values)) > 60_000:
                raise AwsError("InvalidParameters", f"{name} or {list(given)}")
        (step,), (instance,) = document["mainSteps"], request["InstanceIds"]
        if instance not in self._online():
            raise AwsError("InvalidInstanceId", instance)
        script = re.sub(r"\{\{ *(\w+) *\}\}", lambda found: values[found[1]], "\n".join(step["inputs"]["runCommand"]))
        command, host = str(uuid.uuid4()), self._online()[instance]
        self.sent.append((host, values, script))

        def deliver():
            if self.before(host, values) is False:
                return
            self.outputs[command] = {"Status": "InProgress"}
            done = self.execute(host, script)
            self.outputs[command] = {
                "Status": "Failed" if done.returncode else "Success",
                "ResponseCode": done.returncode if done.returncode >= 0 else 128 - done.returncode,
                "StandardOutputContent": done.stdout[:24_000],
                "StandardErrorContent": done.stderr[:8000],
            }

        self._deliveries[command] = threading.Timer(0.01, deliver)
        self._deliveries[command].start()
        return {"Command": {"CommandId": command}}

    def _get_command_invocation(self, request):
        if request["CommandId"] not in self.outputs:
            raise AwsError("InvocationDoesNotExist", "")
        if self.lab.pace < 1:  # In a hurry, answer as the script ends, and not at the caller's next poll.
            self._deliveries[request["CommandId"]].join(1)
        return self.outputs[request["CommandId"]]

    def _systemctl(self, host, verb, *arguments):
        if not arguments:  # Salt asks for the version.
            return "systemd 252\n+LAB\n"
        unit = arguments[-1]
        process = host.processes.get(unit)
        if verb == "show":
            return f"MainPID={process.pid if process and process.running else 0}\n"
        if process is None or (verb == "is-active" and not process.running):
            return None
        if verb == "restart":
            self.restarts.append((host, unit))
            process.stop(signal.SIGTERM)
            if not host.terminated:
                process.start()
        return ""

    def _aws(self, host, service, operation, *arguments):
        if (service, operation) == ("s3", "cp"):
            bucket, _, key = arguments[1].removeprefix("s3://").partition("/")
            self.lab.cloud.client("s3").put_object(Bucket=bucket, Key=key, Body=Path(arguments[0]).read_bytes())
            return ""
        options = dict(zip(arguments[::2], arguments[1::2], strict=True))
        if (service, operation) == ("events", "put-events"):
            self.events += json.loads(options["--entries"])
            return json.dumps({"FailedEntryCount": 0})
        assert (service, operation, options["--output"]) == ("acm", "export-certificate", "text")
        phrase = Path(options["--passphrase"].removeprefix("fileb://")).read_bytes()
        try:
            found = self.lab.cloud.client("acm").export_certificate(
                CertificateArn=options["--certificate-arn"], Passphrase=phrase
            )
        except ClientError:
            return None
        return "\t".join(found[key] for key in options["--query"].strip("[]").split(",")) + "\n"

    def _serve(self):
        ssm = self

        class Programs(BaseHTTPRequestHandler):
            def do_POST(self):
                name, *arguments, _ = self.rfile.read(int(self.headers["Content-Length"])).decode().split("\0")
                host = next(host for host in ssm.lab.hosts if host.directory.name == self.path[1:])
                output = {"systemctl": ssm._systemctl, "aws": ssm._aws}[name](host, *arguments)
                self.send_response(500 if output is None else 200)
                self.end_headers()
                self.wfile.write((output or "").encode())

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Programs)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.lab.closing.callback(server.server_close)
        self.lab.closing.callback(server.shutdown)
        self._url = f"http://127.0.0.1:{server.server_port}"
