"""What the DynamoDB store makes of a write that fails. tests/clusters/test_store.py has the contract of both stores."""

from unittest.mock import Mock

import pytest
from botocore.exceptions import ClientError

from fleetmend.core.errors import StoreError
from fleetmend.store.dynamodb import DynamoStore


def failing_with(code):
    fail = Mock(side_effect=ClientError({"Error": {"Code": code}}, "Write"))
    return DynamoStore(Mock(put_item=fail, delete_item=fail), "state")


@pytest.mark.parametrize("new", [b"new", None], ids=["a write", "a deletion"])
def test_only_a_failed_condition_is_a_lost_swap(new):
    assert failing_with("ConditionalCheckFailedException").swap("space", "key", b"old", new) is False
    with pytest.raises(StoreError, match="the table state"):
        failing_with("ThrottlingException").swap("space", "key", b"old", new)
