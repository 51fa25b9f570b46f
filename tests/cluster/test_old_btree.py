"""A btree from before version 12, such as pg_upgrade carries along."""

import struct

from client import Session
from conftest import SETTINGS, Watch

from harness.cluster import Cluster

# The metapage's version follows the page header and the magic number.
VERSION_AT = 28


def test_an_old_btree_needs_a_reindex(watch: Watch) -> None:
    server = watch(Cluster(settings=SETTINGS, checksums=False)).start()
    session = Session(server)
    session.run(
        """CREATE EXTENSION warm_am;
        CREATE TABLE t (id int PRIMARY KEY, a int) USING warm;
        CREATE INDEX t_a ON t (a) WITH (deduplicate_items = off);
        INSERT INTO t VALUES (1, 1)"""
    )
    path = server.datadir / session.value("SELECT pg_relation_filepath('t_a')")
    server.stop()
    with path.open("r+b") as file:
        file.seek(VERSION_AT)
        file.write(struct.pack("<I", 3))
        # That version has no promise that equal keys are identical.
        file.seek(64)
        file.write(b"\0")
    session = Session(server.start())

    verdict = "SELECT is_cheap, reason FROM warm_indexes('t') WHERE index = 't_a'::regclass"
    assert session.run(verdict) == [
        (False, "it was built before PostgreSQL 12, and needs a REINDEX")
    ]
    session.run("UPDATE t SET a = 2")
    assert (session.counter("n_tup_warm_upd"), session.counter("n_ordinary_ineligible")) == (0, 1)

    session.run("REINDEX INDEX t_a")
    assert session.run(verdict) == [(True, None)]
    session.run("UPDATE t SET a = 3")
    assert session.counter("n_tup_warm_upd") == 1
