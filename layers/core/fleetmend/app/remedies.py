"""The next step after an error. It goes by the error's type and cause, whatever its text."""

import ssl

from fleetmend.core.errors import FleetmendError, RemoteError, StoreError, UsageError
from fleetmend.core.remote import ScriptExited
from fleetmend.systems.aws import Trouble, refusal_behind, trouble_behind

_CREATE_IT = "create it in this account and region, or correct the name that refers to it"
_SIGN_IN = "sign in to AWS again: these credentials are wrong or have expired"
_SLOW_DOWN = "AWS is limiting this account's calls; wait a minute, and run doctor again"
_BY_AWS_CODE = {
    **dict.fromkeys(("ParameterNotFound", "ResourceNotFoundException", "NoSuchKey", "NoSuchBucket"), _CREATE_IT),
    **dict.fromkeys(("ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId"), _SIGN_IN),
    **dict.fromkeys(("Throttling", "ThrottlingException", "RequestLimitExceeded"), _SLOW_DOWN),
    "UnrecognizedClientException": _SIGN_IN,
    "DecryptionFailure": "let the role use the secret's KMS key, in that key's policy",
    "InvalidDocument": "deploy the stack with this system turned on, and name it as `stack` in the config",
    "InvalidInstanceId": "start that instance's SSM agent, and give its role AmazonSSMManagedInstanceCore",
}


def remedy(error: FleetmendError, *, subject: str = "") -> str:
    """`subject` is what was being checked, such as `consul prod`."""
    if advice := _for_aws(error):
        return advice
    if isinstance(error, UsageError):
        return _for_a_setting(error, subject)
    return _for_an_answer(error, subject or "that system")


def _for_aws(error: FleetmendError) -> str:
    refusal = refusal_behind(error)
    match trouble_behind(error):
        case Trouble.UNREACHABLE:
            return "check routes and security groups: in a VPC, each AWS service needs NAT or an endpoint"
        case Trouble.DENIED:
            action = refusal.operation if refusal else "this action"
            return (
                f"allow {action} in the IAM role, and in its permissions boundary if it has one. "
                "A stack's roles reach only the names that its parameters give, such as a secret's prefix"
            )
        case Trouble.NO_CREDENTIALS:
            return "give this shell AWS credentials and a region, or set `accounts: []` if no host is on EC2"
    advice = _BY_AWS_CODE.get(refusal.code if refusal else getattr(error, "code", ""), "")
    if isinstance(error, StoreError) and advice in ("", _CREATE_IT):
        return (
            "check that the table exists (FLEETMEND_TABLE, or a stack's ExistingTable), "
            "or that the file in FLEETMEND_STATE can be written"
        )
    if refusal and not advice:
        return f"run doctor again; if it stays, look up {refusal.code} in AWS's reference for {refusal.operation}"
    return advice


def _for_a_setting(error: UsageError, subject: str) -> str:
    match error.__context__:
        case ssl.SSLError():
            return "give ca_cert, client_cert and client_key as PEM, with a key that has no passphrase"
        case FileNotFoundError():
            return "create that file or install that program, or correct its path"
        case OSError():
            return "make that path a file which the user who runs fleetmend may read"
        case KeyError():
            return "set it where fleetmend runs, or correct the reference to it"
    entry = f"the entry for {subject}" if subject else "that key"
    return f"change {entry} in the config; `fleetmend schema` lists the keys and what each takes"


def _for_an_answer(error: FleetmendError, subject: str) -> str:
    match error:
        case RemoteError(code="tls"):
            return "check the address's scheme, ca_cert and server_name, and for mTLS client_cert and client_key"
        case RemoteError(code="unreachable" | "closed"):
            return "check that it runs at that address, and that routes and security groups let fleetmend reach it"
        case RemoteError(status=401 | 403):
            return "check that the token exists and has the policy from samplecfg/"
        case RemoteError(status=429):
            return f"raise the limit on requests in {subject}, or in the proxy before it"
        case RemoteError(status=status) if status >= 500:
            return f"check that {subject} has a leader, and read its servers' logs"
        case RemoteError(status=status) if status:
            return f"check that the address of {subject} leads to its API, and not to a sign-in page or another service"
        case RemoteError(code="unfinished"):
            return "check that host's load and its SSM agent or sshd, and run doctor again"
        case ScriptExited() | RemoteError(code="script"):
            return "log in to that host, and mend what its script has reported"
    return f"check that the config's address or hosts for {subject} are right, and read the logs there"
