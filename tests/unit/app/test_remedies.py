"""The doctor's remedy goes by an error's type and cause, whatever its text."""

import pytest
from botocore.exceptions import ClientError, EndpointConnectionError, NoCredentialsError, ReadTimeoutError

from fleetmend.app.doctor import remedy
from fleetmend.core.errors import NoRegion, RemoteError, StoreError, UsageError
from fleetmend.systems.http import rejected


def caused(error, cause):
    error.__cause__ = cause
    return error


def refusal(code):
    return ClientError({"Error": {"Code": code}}, "AnOperation")


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (rejected("consul", 400, "Client sent an HTTP request to an HTTPS server.", ""), "the address's scheme"),
        (rejected("consul", 403, "Permission denied", ""), "the token exists"),
        (RemoteError("", code="unreachable"), "routes and security groups"),
        (caused(RemoteError(""), EndpointConnectionError(endpoint_url="")), "routes and security groups"),
        (caused(StoreError(""), ReadTimeoutError(endpoint_url="")), "routes and security groups"),
        (caused(StoreError(""), refusal("AccessDeniedException")), "IAM role"),
        (caused(RemoteError(""), refusal("UnauthorizedOperation")), "IAM role"),
        (caused(RemoteError(""), caused(Exception(), refusal("AccessDenied"))), "IAM role"),
        (caused(RemoteError(""), NoCredentialsError()), "AWS credentials and a region"),
        (NoRegion(""), "AWS credentials and a region"),
        (caused(StoreError(""), refusal("ResourceNotFoundException")), "FLEETMEND_TABLE"),
        (UsageError("an address takes no credentials, query or fragment"), "correct the config"),
    ],
)
def test_the_remedy(error, advice):
    assert advice in remedy(error)
