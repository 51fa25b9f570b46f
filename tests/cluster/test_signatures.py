"""The SQL declarations of the library's functions agree with their Rust ones."""

import re
from pathlib import Path

from client import Session
from conftest import Start

SOURCE = Path(__file__).parents[2] / "src"
EXPORT = re.compile(r"#\[pg_extern\]\n(?:#.*\n)*fn (\w+)\(([^)]*)\)(?: -> (.*))? \{")
RUST_TYPES = {
    "oid": "Oid",
    "regclass": "Oid",
    "integer": "i32",
    "bigint": "i64",
    "bigint[]": "Vec<i64>",
    "interval": "Interval",
    "timestamp with time zone": "TimestampWithTimeZone",
    "text": "Vec<u8>",
    "void": "",
}
DECLARED = """
    SELECT replace(prosrc, '_wrapper', ''), proisstrict,
           ARRAY(SELECT unnest(proargtypes::regtype[])::text),
           CASE WHEN proretset THEN 'void' ELSE prorettype::regtype::text END
    FROM pg_proc WHERE probin LIKE '%warm_am' AND prorettype <> 'table_am_handler'::regtype
"""
# Test builds check the type of each cell that these return.
SETS = {
    "warm_bloat": "'t'",
    "warm_chains": "'t', 0",
    "warm_estimate": "'t', '0'",
    "warm_indexes": "'t'",
    "warm_stale": "'t'",
}
# Their rows need damage, or updates.
NEEDING_WORK = ("warm_check", "warm_estimate_database")


def bare(rust_type: str) -> str:
    return re.sub(r"^Option<(.*)>$", r"\1", rust_type).replace("pg_sys::", "")


def test_arguments_and_single_results(start: Start) -> None:
    source = "".join(file.read_text() for file in SOURCE.rglob("*.rs"))
    exported = {name: (arguments, result) for name, arguments, result in EXPORT.findall(source)}
    declared = Session(start()).run(DECLARED)
    assert len(declared) > len(SETS)
    for name, is_strict, arguments, result in declared:
        ours, our_result = exported[name]
        taken = [each for each in re.findall(r": ([^,\s]+)", ours) if "CallInfo" not in each]
        assert [bare(each) for each in taken] == [RUST_TYPES[each] for each in arguments], name
        assert is_strict or all(each.startswith("Option<") for each in taken), name
        assert bare(our_result) == (RUST_TYPES | {"text": "&'static str"})[result], name


def test_sets_of_rows(start: Start) -> None:
    session = Session(start())
    session.run("CREATE TABLE t (a int PRIMARY KEY) USING warm; INSERT INTO t VALUES (1)")
    sets = session.run("SELECT proname FROM pg_proc WHERE probin LIKE '%warm_am' AND proretset")
    assert {name for (name,) in sets} == {*SETS, *NEEDING_WORK}
    for name, arguments in SETS.items():
        assert session.run(f"SELECT * FROM {name}({arguments})"), name
    assert session.value("SELECT blockers = '{}'::regclass[] FROM warm_estimate('t', '0')")
