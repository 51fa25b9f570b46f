//! Hash indexes. An entry is the value's hash code, and a null has none.

mod check;
mod cleanup;
mod server;

use crate::index::{
    Deleter, EntrySet, HoldsStale, Kind, OpenIndex, Refusal, Reservation, RowEntries, Scan, Sweep,
    Upkeep, Write, Written,
};
use crate::pg::lock_order::Held;
use crate::pg::{Row, Scratch, Values};
use crate::testing;
use crate::untrusted::{Contents, IndexFile};
use warm_format::{IndexPage, Key, ReadPage, Tid, read_u32};

/// A rebuild leaves older keys out: two codes of one root might share a bucket.
pub const KIND: Kind = Kind {
    upkeep: Upkeep::Entries(&Hash),
    encode: Some(encode),
    check: Some(|index| Contents::Entries(Box::new(check::Reader(IndexFile::new(index.rel))))),
    ..Kind::OPAQUE
};

struct Hash;

fn code_in(entry: &Values<'_>) -> Option<u32> {
    Some(entry.get(0)?.datum().value() as u32)
}

fn code_of(key: Key<'_>) -> u32 {
    read_u32(key.body(), 0)
}

fn encode<'a>(index: OpenIndex<'a>, given: Values<'a>) -> EntrySet<'a> {
    let code = given.get(0).map(|value| server::code(index.rel, value));
    code.map(|code| Values::word(&index.facts.stored_storages, code.into()))
        .into()
}

impl HoldsStale for Hash {
    fn holds(
        &self,
        index: OpenIndex<'_>,
        entry: &Values<'_>,
        root: Tid,
        _: &Scratch,
    ) -> Option<bool> {
        let (code, mut is_held) = (code_in(entry)?, false);
        server::visit_bucket(index.rel, (code, root), |item| {
            is_held |= code_of(item.key) == code;
        })?;
        Some(is_held)
    }
}

impl Write for Hash {
    /// The update must read its whole bucket, which grows with the table if there are few values.
    /// Reading two pages of entries costs about what writing to an index does.
    fn prepare(
        &self,
        row: RowEntries<'_>,
        _: &[Values<'_>],
        gained: &[Values<'_>],
        _: bool,
    ) -> Result<(), Refusal> {
        let affordable = 2 * row.maker.table_facts.indexes.len();
        let is_long = |code| server::is_longer_than(row.maker.rel, code, affordable);
        match gained.iter().filter_map(code_in).any(is_long) {
            true if !testing::is_disabled("short_buckets") => Err(Refusal::LongBucket),
            _ => Ok(()),
        }
    }

    /// Finishing an interrupted split tells entries apart by address alone, so a bucket
    /// must never hold two for one root. Buckets only ever divide, so looking now is enough.
    ///
    /// The bucket is held against splits and VACUUM until the link. From then on VACUUM
    /// sees that a reused entry is needed.
    fn reserve(
        &self,
        row: RowEntries<'_>,
        gained: &[Values<'_>],
    ) -> Result<Option<Reservation>, Refusal> {
        let Some(code) = gained.first().and_then(code_in) else {
            return Ok(None);
        };
        let (mut has_entry, mut has_other) = (false, false);
        let bucket = server::visit_bucket(row.maker.rel, (code, row.root), |item| {
            let is_reusable = code_of(item.key) == code && !item.is_dead;
            has_entry |= is_reusable;
            has_other |= !is_reusable;
        });
        let page = bucket.filter(|_| !has_other).ok_or(Refusal::EntryClash)?;
        Ok(Some(Reservation {
            page,
            has_entry,
            _held: Held::bucket(),
        }))
    }

    fn write(&self, row: RowEntries<'_>, _: &Values<'_>, new: Row<'_>) -> Written {
        testing::reach("update_after_probe");
        server::insert(row, &row.given(new));
        Written::Done
    }
}

impl Scan for Hash {
    fn cleanup(&self) -> Box<dyn Deleter> {
        Box::new(cleanup::Cleanup::default())
    }

    fn can_detour(&self) -> bool {
        true
    }
}

impl Sweep for Hash {
    fn page_reader(&self) -> ReadPage {
        |bytes| IndexPage::hash(bytes)
    }
}
