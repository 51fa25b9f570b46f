//! Keeping a value in the TOAST table that an update supplies again.
//!
//! Heap is given a copy of the new row that has the old pointers, and so takes those columns for
//! untouched. Everybody else sees the row as it was supplied.

use super::path::check_table;
use crate::index::TableFacts;
use crate::ops::scan;
use crate::pg::{
    Harmless, Rel, Row, Scratch, Substitute, Value, attempt, fetch_if_present, is_decoded,
    would_store_alike,
};
use crate::testing;
use warm_format::{Column, Tid};

/// The row that heap is to store in place of `new`, and how many values it keeps.
pub fn substitute(
    table: Rel<'_>,
    facts: &TableFacts,
    old: Tid,
    (new, is_long): (Row<'_>, bool),
) -> Option<(Substitute, usize)> {
    // Decoding would leave the value out, where heap gives it.
    let is_allowed = check_table(facts).is_ok() && !is_decoded(table);
    (is_allowed && !testing::is_disabled("kept_values")).then_some(())?;
    let is_supplied = |value: &Value<'_>| match value.is_external() {
        true => !value.is_toasted_for(table),
        false => is_long,
    };
    let supplied = facts.keepable.iter().filter_map(|(column, backoff)| {
        Some((*column, backoff, new.get(*column).filter(is_supplied)?))
    });
    let mut supplied = supplied.peekable();
    supplied.peek()?;

    let page = scan::pin_again(table, old.block);
    let version = page.share().keep(old.offset)?;
    let (mut reader, scratch) = (facts.reader(table), Scratch::enter());
    let old = reader.read(old.block, version);
    let kept: Vec<(Column, Value<'_>)> =
        Vec::from_iter(supplied.filter_map(|(column, backoff, new)| {
            let old = old.get(column).filter(|old| old.is_toasted_for(table))?;
            (old.raw_size() == new.raw_size() && backoff.is_due()).then_some(())?;
            let is_kept = would_store_alike(table, column, old, new, &scratch)
                && is_sound_copy(old, new, &scratch);
            backoff.record(is_kept);
            is_kept.then_some((column, old))
        }));
    let make = || scratch.outside(|| Substitute::new(table, new, &kept));
    (!kept.is_empty()).then(|| (make(), kept.len()))
}

/// Writing the value anew repairs an `old` one that has lost a chunk, or is damaged.
fn is_sound_copy(old: Value<'_>, new: Value<'_>, scratch: &Scratch) -> bool {
    fetch_if_present(old, scratch).is_some_and(|old| {
        attempt(Harmless::DamagedValue, || old.content(scratch))
            .is_some_and(|old| old == new.content(scratch))
    })
}
