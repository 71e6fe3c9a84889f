"""AWS as moto emulates it, corrected where the difference would hide a fault."""

import io
import json
import logging
import re
import threading
from collections import Counter
from urllib.parse import parse_qs
from xml.sax.saxutils import escape

import boto3
from moto.acm.models import acm_backends
from moto.core.base_backend import BackendDict
from moto.core.config import default_user_config
from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from lab.aws.shortcuts import hurry_moto

ACCOUNT = "123456789012"
REGION = "us-east-1"
FILTER_VALUES = 200
"""How many values EC2 takes in one request, over all of its filters."""
_LAMBDA_READS = {"policy": "GetPolicy", "event-source-mappings": "ListEventSourceMappings"}
"""By the end of their path."""

hurry_moto()


def xml(value):
    """A value as AWS's query protocol writes it."""
    if isinstance(value, dict):
        return "".join(f"<{key}>{xml(item)}</{key}>" for key, item in value.items())
    return "".join(f"<member>{xml(item)}</member>" for item in value) if isinstance(value, list) else escape(str(value))


class AwsError(Exception):
    """A code and a message."""


class Cloud:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        BackendDict.reset()
        default_user_config["stepfunctions"]["execute_state_machine"] = True
        self.calls = Counter()
        self.faults = {}
        """An error code to answer with, by `service:Operation` or by `service`."""
        self.stand_ins = {}
        """Functions that answer in moto's place, by `service:Operation`. Each takes the request's body and path."""
        self.lock = threading.RLock()
        """moto's conditional writes are not atomic on their own."""
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environ = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": "lab",
            "AWS_SECRET_ACCESS_KEY": "lab",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "NO_PROXY": "127.0.0.1,localhost",
            "MOTO_PORT": str(self._server.server_port),  # Its state machines call Lambda there.
        }
        self._session, self._clients = boto3.Session("lab", "lab", region_name=REGION), {}

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def client(self, service, account=ACCOUNT, key="lab"):
        if (service, account, key) not in self._clients:
            keys = {"aws_access_key_id": key, "aws_secret_access_key": "lab"}
            if account != ACCOUNT:
                role = f"arn:aws:iam::{account}:role/lab"
                granted = self.client("sts").assume_role(RoleArn=role, RoleSessionName="lab")["Credentials"]
                keys |= {"aws_access_key_id": granted["AccessKeyId"], "aws_session_token": granted["SessionToken"]}
            with self.lock:
                self._clients[service, account, key] = self._session.client(service, endpoint_url=self.url, **keys)
        return self._clients[service, account, key]

    def subnet(self, cidr, account=ACCOUNT):
        ec2 = self.client("ec2", account)
        vpc = ec2.create_vpc(CidrBlock=cidr)["Vpc"]["VpcId"]
        return ec2.create_subnet(VpcId=vpc, CidrBlock=cidr)["Subnet"]["SubnetId"]

    def launch(self, subnet, address, tags=None, account=ACCOUNT):
        pairs = [{"Key": key, "Value": value} for key, value in (tags or {}).items()]
        return self.client("ec2", account).run_instances(
            ImageId="ami-12c6146b",
            MinCount=1,
            MaxCount=1,
            SubnetId=subnet,
            PrivateIpAddress=address,
            TagSpecifications=[{"ResourceType": "instance", "Tags": pairs}] if pairs else [],
        )["Instances"][0]["InstanceId"]

    def place(self, instance_id, zone, tags):
        """Gives an instance a zone, and tags that only AWS may set."""
        with self.lock:
            instance = ec2_backends[ACCOUNT][REGION].get_instance(instance_id)
            instance._placement.zone = zone
            for key, value in tags.items():
                instance.add_tag(key, value)

    def terminate(self, instance_id, account=ACCOUNT):
        """As on AWS, and unlike in moto, the instance gives up its address and its network interface."""
        backend = ec2_backends[account][REGION]
        with self.lock:
            instance = backend.get_instance(instance_id)
            instance.terminate()
            for interface in instance.nics.values():
                backend.enis.pop(interface.id, None)
                interface.subnet.del_subnet_ip(interface.private_ip_address)
            instance._private_ips.clear()
            instance.nics = {}
            instance.__class__ = _addressless(type(instance))

    def forget(self, instance_id, account=ACCOUNT):
        """What happens on AWS about an hour after a termination."""
        with self.lock:
            for reservation in ec2_backends[account][REGION].reservations.values():
                reservation.instances = [found for found in reservation.instances if found.id != instance_id]

    def exportable(self, pems):
        """An ACM certificate with this content, as a private CA would have issued it."""
        arn = self.client("acm").import_certificate(**pems)["CertificateArn"]
        acm_backends[ACCOUNT][REGION].get_certificate(arn).type = "PRIVATE"
        return arn

    def _serve(self, environ, start_response):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"] = io.BytesIO(body)
        scope = re.search(r"Credential=[^/]*/\d+/[^/]+/([^/]+)/", environ.get("HTTP_AUTHORIZATION", ""))
        service, target = scope[1] if scope else "", environ.get("HTTP_X_AMZ_TARGET", "")
        operation = target.rpartition(".")[2] or parse_qs(body.decode("latin-1")).get("Action", [""])[0]
        if environ["PATH_INFO"].endswith("/invocations"):
            operation = "Invoke"
        elif service == "lambda":
            operation = _LAMBDA_READS.get(environ["PATH_INFO"].rstrip("/").rpartition("/")[2], "")
        self.calls[f"{service}:{operation}"] += 1
        try:
            if code := self.faults.get(f"{service}:{operation}") or self.faults.get(service):
                raise AwsError(code, "injected")
            if service == "ec2":
                _enforce_filter_quota(body)
            if stand_in := self.stand_ins.get(f"{service}:{operation}"):
                answer, headers = stand_in(body, f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}".rstrip("?"))
                start_response("200 OK", list(headers.items()))
                return [answer.encode()]
        except AwsError as refusal:
            code, message = refusal.args
            lambdas_headers = [("x-amzn-ErrorType", code), ("x-amzn-RequestId", "lab")]
            start_response("400 Bad Request", lambdas_headers if service == "lambda" else [])
            error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
            text = f"<Response><Errors>{error}</Errors></Response>" if service == "ec2" else f"<E>{error}</E>"
            return [
                (json.dumps({"__type": code, "message": message}) if target or service == "lambda" else text).encode()
            ]
        with self.lock:
            return list(self._moto(environ, start_response))


def _enforce_filter_quota(body):
    values = [name for name in parse_qs(body.decode("latin-1")) if re.fullmatch(r"Filter\.\d+\.Value\.\d+", name)]
    if len(values) > FILTER_VALUES:
        raise AwsError("FilterLimitExceeded", f"{len(values)} filter values; a call takes at most {FILTER_VALUES}")


def _addressless(kind):
    blank = dict.fromkeys(("private_ip", "private_ip_address", "public_ip", "public_ip_address", "vpc_id", "subnet_id"))
    return type(kind.__name__, (kind,), blank | {"private_dns_name": "", "public_dns_name": ""})
