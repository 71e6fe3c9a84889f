"""The doctor's remedy goes by an error's type and cause, whatever its text."""

import ssl

import pytest
from botocore.exceptions import ClientError, EndpointConnectionError, NoCredentialsError, ReadTimeoutError

from fleetmend.app.remedies import remedy
from fleetmend.core.errors import NoRegion, RemoteError, StoreError, UsageError
from fleetmend.core.remote import ScriptExited
from fleetmend.systems.http import rejected


def caused(error, cause):
    error.__cause__ = cause
    return error


def during(error, earlier):
    """As after `raise ... from None`."""
    error.__context__ = earlier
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
        (UsageError("an address takes no credentials, query or fragment"), "change that key in the config"),
        (during(UsageError(""), FileNotFoundError()), "create that file"),
        (during(UsageError(""), PermissionError()), "may read"),
        (during(UsageError(""), KeyError()), "set it where fleetmend runs"),
        (during(UsageError(""), ssl.SSLError()), "as PEM"),
        (caused(RemoteError(""), refusal("AccessDenied")), "allow AnOperation in"),
        (caused(RemoteError(""), caused(Exception(), refusal("ParameterNotFound"))), "create it in this account"),
        (caused(RemoteError(""), refusal("ExpiredToken")), "sign in to AWS again"),
        (caused(StoreError(""), refusal("ThrottlingException")), "wait a minute"),
        (caused(RemoteError(""), refusal("Strange")), "look up Strange"),
        (RemoteError("", code="InvalidDocument"), "deploy the stack"),
        (rejected("consul", 500, "No cluster leader", ""), "has a leader"),
        (rejected("consul", 404, "<html>", ""), "leads to its API"),
        (rejected("consul", 429, "", ""), "raise the limit"),
        (ScriptExited("", exit_status=1), "log in to that host"),
    ],
)
def test_the_remedy(error, advice):
    assert advice in remedy(error)


@pytest.mark.parametrize("error", [UsageError(""), RemoteError("")])
def test_an_error_of_no_known_kind_is_tied_to_what_was_checked(error):
    assert "consul prod" in remedy(error, subject="consul prod")
