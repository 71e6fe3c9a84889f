"""State and audit: DynamoDB on AWS, SQLite elsewhere."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fleetmend.core.state import Store


def open_store(environ: Mapping[str, str], aws_client: Callable[[str], Any]) -> Store:
    if table := environ.get("FLEETMEND_TABLE"):
        from fleetmend.store.dynamodb import DynamoStore

        return DynamoStore(aws_client("dynamodb"), table)

    from fleetmend.store.sqlite import SqliteStore

    if path := environ.get("FLEETMEND_STATE"):
        return SqliteStore(Path(path).expanduser())
    return SqliteStore(Path(environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "fleetmend/state.db")
