"""Stored state in format 1, read and written with none of the product's code.

A fixture holds each item's JSON as the release wrote it, and the identities of the hosts that it was written about.
"""

import json
import re
import shutil
import sqlite3
import time
import zlib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.compat import FIXTURES

STATE_FILE = FIXTURES / "state/state.db"
"""The file itself, as the released command left it."""

_STAMPS = {r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ": "%Y-%m-%dT%H:%M:%SZ", r"\d{8}T\d{6}Z": "%Y%m%dT%H%M%SZ"}
_YEAR = 365 * 86400


class Item(NamedTuple):
    space: str
    key: str
    value: bytes
    expires: float | None


def decoded(item):
    return item._asdict() | {"value": json.loads(zlib.decompress(item.value))}


def encoded(row):
    return Item(**row | {"value": zlib.compress(json.dumps(row["value"], separators=(",", ":")).encode(), 3)})


def read_sqlite(path):
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        return [Item(*row) for row in database.execute("SELECT * FROM items ORDER BY space, key")]


def write_sqlite(path, items):
    """Into the released file, so that its tables and its format number are the release's own."""
    shutil.copyfile(STATE_FILE, path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM items")
        database.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", items)


def read_table(dynamodb, table):
    rows = dynamodb.get_paginator("scan").paginate(TableName=table).search("Items")
    return sorted(
        Item(row["pk"]["S"], row["sk"]["S"], row["v"]["B"], int(row["expires"]["N"]) if "expires" in row else None)
        for row in rows
    )


def write_table(dynamodb, table, items):
    for item in items:
        row = {"pk": {"S": item.space}, "sk": {"S": item.key}, "v": {"B": item.value}}
        expiry = {} if item.expires is None else {"expires": {"N": str(int(item.expires))}}
        dynamodb.put_item(TableName=table, Item=row | expiry)


def moved(name, identities, age=0):
    """The fixture as if it had been written `age` seconds ago, about the hosts with these identities."""
    text = (FIXTURES / f"state/{name}.json").read_text()
    fixture = json.loads(text)
    text = _renamed(text, {was: identities[label] for label, was in fixture["identities"].items()})
    return json.loads(_shifted(text, fixture["written"], int(time.time() - age - fixture["written"])))


def _renamed(text, names):
    if not names:
        return text
    return re.sub(rf"(?:{'|'.join(map(re.escape, names))})(?!\w)", lambda found: names[found[0]], text)


def _shifted(text, written, seconds):
    """A time is a date in the text, or a number within a year of `written`."""

    def number(found):
        return str(int(found[0]) + seconds) if abs(int(found[0]) - written) < _YEAR else found[0]

    for pattern, layout in _STAMPS.items():

        def date(found, layout=layout):
            return (datetime.strptime(found[0], layout).replace(tzinfo=UTC) + timedelta(0, seconds)).strftime(layout)

        text = re.sub(pattern, date, text)
    return re.sub(r"(?<= )\d{10}(?!\w)", number, text)
