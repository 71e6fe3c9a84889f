"""The store as a DynamoDB table with the string keys `pk` and `sk`, and `expires` as its TTL attribute."""

from collections.abc import Iterator
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from fleetmend.core.errors import StoreError
from fleetmend.core.model import Json


class DynamoStore:
    def __init__(self, client: Any, table: str) -> None:
        self._client, self._table = client, table

    def get(self, space: str, key: str) -> bytes | None:
        item = self._call("get_item", Key=_item(space, key), ConsistentRead=True).get("Item")
        return bytes(item["v"]["B"]) if item else None

    def scan(self, space: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        query: Json = {
            "KeyConditionExpression": "pk = :space" + (" AND sk >= :start" if start else ""),
            "ExpressionAttributeValues": {":space": {"S": space}} | ({":start": {"S": start}} if start else {}),
        }
        while True:
            page = self._call("query", ConsistentRead=True, **query)
            yield from ((item["sk"]["S"], item["v"]["B"]) for item in page["Items"])
            if "LastEvaluatedKey" not in page:
                return
            query["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def put(self, space: str, key: str, value: bytes, expires: float | None = None) -> None:
        self._call("put_item", Item=_item(space, key, value, expires))

    def swap(self, space: str, key: str, old: bytes | None, new: bytes | None, expires: float | None = None) -> bool:
        condition: Json = {"ConditionExpression": "attribute_not_exists(pk)"}
        if old is not None:
            condition = {"ConditionExpression": "v = :old", "ExpressionAttributeValues": {":old": {"B": old}}}
        if new is None:
            return "Conflict" not in self._call("delete_item", Key=_item(space, key), **condition)
        return "Conflict" not in self._call("put_item", Item=_item(space, key, new, expires), **condition)

    def _call(self, operation: str, **arguments: object) -> Json:
        try:
            return dict(getattr(self._client, operation)(TableName=self._table, **arguments))
        except (BotoCoreError, ClientError) as error:
            if isinstance(error, ClientError) and error.response["Error"]["Code"] == "ConditionalCheckFailedException":
                return {"Conflict": True}
            raise StoreError(f"the table {self._table}: {error}") from error


def _item(space: str, key: str, value: bytes | None = None, expires: float | None = None) -> Json:
    item: Json = {"pk": {"S": space}, "sk": {"S": key}}
    if value is not None:
        item["v"] = {"B": value}
    if expires is not None:
        item["expires"] = {"N": str(int(expires))}
    return item
