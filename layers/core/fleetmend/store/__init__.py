"""State and audit: DynamoDB on AWS, SQLite elsewhere."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fleetmend.core.settings import Settings
from fleetmend.core.state import Store


def store_for(settings: Settings, aws_client: Callable[[str], Any]) -> Store:
    if settings.table:
        from fleetmend.store.dynamodb import DynamoStore

        return DynamoStore(aws_client("dynamodb"), settings.table)

    from fleetmend.store.sqlite import SqliteStore

    return SqliteStore(state_path(settings))


def state_path(settings: Settings) -> Path:
    """Where the SQLite file is, if there is no table."""
    if settings.state_file:
        return settings.state_file.expanduser()
    return (settings.state_home or Path.home() / ".local/state") / "fleetmend/state.db"


def open_store(environ: Mapping[str, str], aws_client: Callable[[str], Any]) -> Store:
    return store_for(Settings.read(environ), aws_client)
