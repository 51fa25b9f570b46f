//! `warm_chains`: one page's chains and its note.

use super::server::{Need, RawXid, Results, cell, column_name, required};
use super::tables;
use crate::pg::{Fate, Locked, Rel, Share, raise};
use crate::untrusted::{Table, structure};
use pgrx::{PgSqlErrorCode, pg_extern, pg_sys};
use warm_format::{Block, Mask, Offset, OffsetSet, Pointer, Tid, Version, Xid, read_u32};

/// One line pointer that is in use.
struct Line {
    root: Option<Offset>,
    offset: Offset,
    kind: &'static str,
    /// A version's state, and the raw `xmin` and `xmax` of its header.
    version: Option<(&'static str, Xid, Xid)>,
    note: Option<Mask>,
}

#[pg_extern]
fn warm_chains(table: Option<pg_sys::Oid>, block: Option<i64>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those added below.
    let results = unsafe { Results::of(call) };
    let block = required(block, "block");
    let open = tables::open(table, Need::Reading);
    tables::require_warm(&open);
    let (table, block) = (Table::new(open.rel()), existing(open.rel(), block));
    let lines = lines(&table, &table.pin(block).share(), block);
    for line in lines {
        results.add(|| {
            [
                cell(line.root.map(i32::from)),
                cell(i32::from(line.offset)),
                cell(line.kind),
                cell(line.version.map(|(state, ..)| state)),
                cell(line.version.map(|(_, xmin, _)| RawXid::from(xmin))),
                cell(line.version.map(|(.., xmax)| RawXid::from(xmax))),
                cell(line.note.map(|note| columns_in(table.rel, note))),
            ]
        });
    }
}

fn existing(table: Rel<'_>, block: i64) -> Block {
    let blocks = table.blocks();
    let found = Block::try_from(block).ok().filter(|&block| block < blocks);
    found.unwrap_or_else(|| {
        let hint = match blocks {
            0 => "The table has no blocks.".to_owned(),
            _ => format!("Its blocks are numbered from 0 to {}.", blocks - 1),
        };
        raise(
            PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
            format!("block {block} is out of range for table \"{table}\""),
            &hint,
        )
    })
}

/// Each chain from its root on, then the versions that are in none, then the note.
fn lines<'p>(table: &Table<'_>, lock: &Locked<'p, Share>, block: Block) -> Vec<Line> {
    let name = table.rel;
    let versions = structure::versions(table, lock, block).unwrap_or_else(|all| all[0].raise(name));
    let plain = |root, offset, kind| Line {
        root,
        offset,
        kind,
        version: None,
        note: None,
    };
    let of_version = |root, version: Version<'p>| {
        let state = match table.member(lock, block, version).fate {
            Fate::Inserting => "inserting",
            Fate::Live => "live",
            Fate::Deleting => "deleting",
            Fate::RecentlyDead => "recently dead",
            Fate::Dead => "dead",
        };
        let [xmin, xmax] = [0, 4].map(|at| read_u32(version.bytes, at));
        Line {
            version: Some((state, xmin, xmax)),
            ..plain(root, version.offset, "version")
        }
    };

    let (mut lines, mut notes, mut shown) = (Vec::new(), Vec::new(), OffsetSet::EMPTY);
    for (offset, pointer) in lock.page().pointers() {
        match pointer {
            Pointer::Redirect(_) => lines.push(plain(Some(offset), offset, "redirect")),
            Pointer::Dead => lines.push(plain(Some(offset), offset, "dead")),
            Pointer::Note(mask) => notes.push(Line {
                note: Some(mask),
                ..plain(None, offset, "note")
            }),
            Pointer::Unused | Pointer::Normal { .. } => {}
        }
        let chain = table.chain(lock, Tid { block, offset });
        let chain = chain.unwrap_or_else(|damage| damage.raise(name));
        for member in chain.unwrap_or_default() {
            shown.insert(member.version.offset);
            lines.push(of_version(Some(offset), member.version));
        }
    }
    let strays = versions.into_iter().filter(|it| !shown.contains(it.offset));
    lines.extend(strays.map(|version| of_version(None, version)));
    lines.extend(notes);
    lines
}

/// Every column that a note may mean.
fn columns_in(table: Rel<'_>, note: Mask) -> Vec<String> {
    (1..=table.column_count())
        .filter(|&column| note.meets(Mask::of([column])))
        .filter_map(|column| column_name(table, column))
        .collect()
}
