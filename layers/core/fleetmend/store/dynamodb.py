"""The store as a DynamoDB table with the string keys `pk` and `sk`, and `expires` as its TTL attribute."""

from collections.abc import Iterator
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from fleetmend.core.errors import StoreError
from fleetmend.core.model import Json


class _ConditionFailed(StoreError):
    """The item was not as a conditional write expected, so nothing was written."""


class DynamoStore:
    """The `Store` of a stack. Every read is strongly consistent, and `swap` is one conditional write."""

    def __init__(self, client: Any, table: str) -> None:
        self._client = client
        self._table = table

    def get(self, space: str, key: str) -> bytes | None:
        item = self._call("get_item", Key=_key(space, key), ConsistentRead=True).get("Item")
        return bytes(item["v"]["B"]) if item else None

    def scan(self, space: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        condition = "pk = :space"
        values = {":space": {"S": space}}
        if start:
            condition += " AND sk >= :start"
            values[":start"] = {"S": start}
        query: Json = {"KeyConditionExpression": condition, "ExpressionAttributeValues": values}
        while True:
            page = self._call("query", ConsistentRead=True, **query)
            yield from ((item["sk"]["S"], item["v"]["B"]) for item in page["Items"])
            if "LastEvaluatedKey" not in page:
                return
            query["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def put(self, space: str, key: str, value: bytes, expires: float | None = None) -> None:
        self._call("put_item", Item=_item(space, key, value, expires))

    def swap(self, space: str, key: str, old: bytes | None, new: bytes | None, expires: float | None = None) -> bool:
        try:
            if new is None:
                self._call("delete_item", Key=_key(space, key), **_only_if_it_is(old))
            else:
                self._call("put_item", Item=_item(space, key, new, expires), **_only_if_it_is(old))
        except _ConditionFailed:
            return False
        return True

    def _call(self, operation: str, **arguments: object) -> Json:
        try:
            return dict(getattr(self._client, operation)(TableName=self._table, **arguments))
        except (BotoCoreError, ClientError) as error:
            message = f"the table {self._table}: {error}"
            if isinstance(error, ClientError) and error.response["Error"]["Code"] == "ConditionalCheckFailedException":
                raise _ConditionFailed(message) from error
            raise StoreError(message) from error


def _key(space: str, key: str) -> Json:
    return {"pk": {"S": space}, "sk": {"S": key}}


def _item(space: str, key: str, value: bytes, expires: float | None) -> Json:
    item = _key(space, key)
    item["v"] = {"B": value}
    if expires is not None:
        item["expires"] = {"N": str(int(expires))}
    return item


def _only_if_it_is(old: bytes | None) -> Json:
    if old is None:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    return {"ConditionExpression": "v = :old", "ExpressionAttributeValues": {":old": {"B": old}}}
