"""One contract for both stores."""

import os
import sqlite3
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetmend.core.errors import StoreError
from fleetmend.core.journal import Entry, Journal
from fleetmend.core.model import Action, Request, Result
from fleetmend.core.state import Cell, Lease, Sheet
from fleetmend.store.dynamodb import DynamoStore
from fleetmend.store.sqlite import SqliteStore
from lab.aws.stack import Stack

pytestmark = [pytest.mark.quick, pytest.mark.no_cluster]


@pytest.fixture(params=["sqlite", "dynamodb"])
def connect(request, lab, tmp_path):
    if request.param == "sqlite":
        return lambda: SqliteStore(tmp_path / "state.db")
    table = Stack(lab).table
    return lambda: DynamoStore(lab.cloud.client("dynamodb"), table)


def test_items_come_back_in_order_and_spaces_stay_apart(connect):
    keys = sorted([f"k{number:03}" for number in range(60)] + ["a'; --", "é/#"])
    store = connect()
    for key in reversed(keys):
        store.put("one", key, key.encode() * 5000)
    store.put("one/more", "k000", b"other")
    assert list(connect().scan("one")) == [(key, key.encode() * 5000) for key in keys]
    assert [key for key, _ in store.scan("one", "k058")] == ["k058", "k059", "é/#"]
    assert (store.get("one/more", "k000"), store.get("one", "none")) == (b"other", None)


def test_swap_needs_the_old_value(connect):
    store = connect()
    steps = [(b"0", b"1"), (None, b"1"), (None, b"2"), (b"2", None), (b"1", b"2"), (b"2", None), (b"2", b"3")]
    assert [store.swap("s", "k", old, new) for old, new in steps] == [False, True, False, False, True, True, False]
    assert store.get("s", "k") is None


def test_concurrent_changes_are_all_kept_and_a_lease_has_one_winner(connect):
    def work(store):
        Cell(store, "s", "count").change(lambda count: (count or 0) + 1)
        return Lease(store, "raft", time.time).take(time.time() + 60)

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(work, [connect() for _ in range(6)])) == 1
    assert Cell(connect(), "s", "count").read() == 6


def test_an_expired_holder_cannot_release_the_next_ones_lease(connect):
    late, current, third = (Lease(connect(), "raft", time.time) for _ in range(3))
    assert late.take(time.time() - 1)
    assert current.take(time.time() + 60)
    late.release()
    assert not third.take(time.time() + 60)


def test_a_sheet_keeps_what_another_writer_changed(connect):
    sheet, start = Sheet(connect(), "sheet"), {"a": 1, "b": 1, "c": 1}
    sheet.save({}, start)
    sheet.save(start, {"a": 2, "b": 1, "c": 1, "d": 2})
    sheet.save(start, {"a": 3, "b": 3})
    assert sheet.read() == {"a": 2, "b": 3, "d": 2}


def test_a_record_larger_than_an_item_stays_whole(connect):
    store, copy = connect(), {"blob": os.urandom(500_000).hex()}
    Entry(store, "run", Request(), Result("fix", "prod"), time.time(), 60).intend([Action("x", "y", "z", data=copy)])
    journal = Journal(store)
    assert [row["data"] for row in journal.copies(journal.passes("run")[0])] == [copy]


def test_a_missing_table_is_a_store_error(lab):
    with pytest.raises(StoreError, match="nowhere"):
        DynamoStore(lab.cloud.client("dynamodb"), "nowhere").get("s", "k")


@pytest.mark.parametrize("kind", ["text", "foreign", "newer"])
def test_a_file_that_is_not_ours_is_refused_and_left_alone(tmp_path, kind):
    path = tmp_path / "state.db"
    if kind == "text":
        path.write_text(uuid.uuid4().hex * 100)
    else:
        if kind == "newer":
            SqliteStore(path)
        database = sqlite3.connect(path)
        database.execute("PRAGMA user_version = 99" if kind == "newer" else "CREATE TABLE theirs (x)")
        database.close()
    before = path.read_bytes()
    with pytest.raises(StoreError, match={"text": "not a database", "foreign": "another program"}.get(kind, "newer")):
        SqliteStore(path)
    assert path.read_bytes() == before
