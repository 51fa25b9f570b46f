//! Reading a table page into a round.

use super::Target;
use super::round::{Needed, Remembered, Round};
use crate::catalog::risk::Risk;
use crate::index::facts::IndexFacts;
use crate::index::stale::{Examiner, HeldLocks};
use crate::pg::buffer::Pinned;
use crate::pg::datum::Storage;
use crate::pg::vacuum::Vacuum;
use crate::pg::visibility::{Fate, Horizon};
use warm_format::columns::{Column, OffsetSet};
use warm_format::index_page::{Key, word_entry};
use warm_format::page::{Pointer, Version};
use warm_format::{Block, Offset, Tid};

/// A version that is physically in the chain of `root`, dead or not.
struct Member<'p> {
    root: Offset,
    version: Version<'p>,
    /// `None` if no index cares.
    fate: Option<Fate>,
}

/// The column that is an index's whole entry, if it is passed by value. Such
/// entries are formed here, at a fraction of the server's cost.
fn word_key(index: &IndexFacts) -> Option<(Column, Storage)> {
    let is_word = |(_, storage): &(Column, Storage)| storage.by_value && index.sources.len() == 1;
    index.sole_key().filter(is_word)
}

pub fn collect(vacuum: &Vacuum<'_>, targets: &mut [Target<'_>], round: &mut Round, block: Block) {
    let pinned = Pinned::read(vacuum.table, block, vacuum.strategy);
    let mut members = Vec::with_capacity(64);
    let (mut remembered, last_offset) = {
        let lock = pinned.share();
        let (page, mut dead) = (lock.page(), OffsetSet::EMPTY);
        page.pointers()
            .filter(|(_, pointer)| *pointer == Pointer::Dead)
            .for_each(|(offset, _)| dead.insert(offset));
        let note = page.note();
        if note.is_empty() && dead.is_empty() {
            return;
        }
        let asks_fate = targets.iter().any(|target| {
            note.meets(target.index.facts.mask) && word_key(target.index.facts).is_none()
        });
        for root in (1..=page.last_offset()).filter(|_| !note.is_empty()) {
            members.extend(page.chain(root).filter_map(|version| {
                let fate = asks_fate.then(|| Horizon::of(vacuum.table).fate(&lock, block, version));
                Some(Member {
                    root,
                    version: lock.keep(version.offset)?,
                    fate,
                })
            }));
        }
        let mut roots = OffsetSet::EMPTY;
        members.iter().for_each(|member| roots.insert(member.root));
        let remembered = Remembered {
            block,
            dead,
            note,
            roots,
            // Read last: setting hint bits above may have logged the page.
            lsn: lock.page().lsn(),
            is_settled: true,
        };
        (remembered, page.last_offset())
    };
    for (target, needed) in targets.iter_mut().zip(&mut round.needed) {
        if let Some(examiner) = target
            .examiner
            .as_mut()
            .filter(|_| remembered.note.meets(target.index.facts.mask))
        {
            needed.begin_page(round.pages.len());
            let mut rest = &members[..];
            for root in 1..=last_offset {
                let chain;
                (chain, rest) =
                    rest.split_at(rest.iter().take_while(|member| member.root == root).count());
                remembered.is_settled &= add_keys(examiner, needed, block, chain);
            }
        }
    }
    round.add(remembered);
}

/// Remembers a chain's keys. True if all its versions are known to have the same
/// entry or none, so that the sweep will leave it a plain HOT chain.
fn add_keys(
    examiner: &mut Examiner<'_>,
    needed: &mut Needed,
    block: Block,
    chain: &[Member<'_>],
) -> bool {
    let (mut distinct, mut some_outside, mut is_known) = (0, false, true);
    let word_key = word_key(examiner.maker.facts);
    for member in chain {
        if let Some((column, storage)) = word_key
            && let Some(value) = examiner.row(block, member.version).get(column)
        {
            let entry = word_entry(value.datum().value() as u64, storage.len as usize);
            distinct +=
                usize::from(needed.add(Key::at_start_of(&entry).expect("it is whole"), false));
            continue;
        }
        let added = examiner.with_entry_of(
            block,
            member.version,
            member.fate == Some(Fate::Live),
            HeldLocks::None,
            |index, entry, scratch| {
                let Some(entry) = entry else {
                    some_outside = true;
                    return Some(false);
                };
                // A version that the index never took may be too large for it.
                let root = Tid {
                    block,
                    offset: member.root,
                };
                let key = index.rel.try_form_key(&entry, root, scratch)?;
                let is_awaited = index.facts.has_expressions() && member.fate != Some(Fate::Dead);
                Some(needed.add(key, is_awaited))
            },
        );
        match added.flatten() {
            Some(is_new) => distinct += usize::from(is_new),
            None => is_known = false,
        }
    }
    needed.end_root(is_known);
    // Only steady code can be believed when it finds two versions alike.
    let is_believed = chain.len() <= 1 || examiner.maker.facts.risk <= Risk::Zoned;
    is_known && is_believed && distinct + usize::from(some_outside) <= 1
}
