//! The kinds of index whose entries can be read.

use super::Damage;
use super::btree::Btree;
use super::hash::Hash;
pub use super::index_file::Entry;
use super::index_file::{IndexFile, Visitor};
use crate::index::definition::{Definition, Kind};
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::datum::Values;
use crate::pg::relation::Rel;
use warm_format::Tid;
use warm_format::index_page::IndexPage;

pub struct Index<'a> {
    rel: Rel<'a>,
    reader: Reader<'a>,
}

enum Reader<'a> {
    Btree(Btree<'a>),
    Hash(Hash<'a>),
}

impl<'a> Index<'a> {
    /// `None` unless it is a btree or a hash index.
    pub fn new(definition: &Definition, rel: Rel<'a>) -> Option<Self> {
        let file = IndexFile::new(rel);
        let reader = match definition.kind {
            Kind::Btree => Reader::Btree(Btree::new(file, definition.equal_is_identical.len())),
            Kind::Hash => Reader::Hash(Hash(file)),
            Kind::Brin | Kind::Other => return None,
        };
        Some(Self { rel, reader })
    }

    /// Shows `visit` the entries, with no buffer locked. Beside writers, one may
    /// have gone by then, be missed or be shown twice.
    pub fn walk(&self, visit: Visitor<'_>) -> Result<(), Damage> {
        match &self.reader {
            Reader::Btree(btree) => btree.walk(visit),
            Reader::Hash(hash) => hash.walk(visit),
        }
    }

    /// Shows `visit` the entries for `root` whose key equals that of `entry`. One
    /// that exists all the while is not missed.
    pub fn find(&self, entry: &Values<'_>, root: Tid, visit: Visitor<'_>) -> Result<(), Damage> {
        match (&self.reader, entry.get(0)) {
            (Reader::Btree(btree), _) => btree.find(entry, root, visit),
            (Reader::Hash(hash), Some(code)) => hash.find(code.datum().value() as u32, root, visit),
            (Reader::Hash(_), None) => Ok(()),
        }
    }

    /// Runs `work` under the lock of the entry's page, if the entry is still there.
    pub fn while_holding<R>(&self, entry: Entry<'_>, work: impl FnOnce() -> R) -> Option<R> {
        let pinned = Pinned::read(self.rel, entry.block, Strategy::NORMAL);
        let lock = pinned.share();
        let page = match self.reader {
            Reader::Btree(_) => {
                Some(IndexPage::btree(lock.bytes())).filter(|page| page.is_live_leaf())?
            }
            Reader::Hash(_) => IndexPage::hash(lock.bytes()),
        };
        page.items()
            .any(|item| item.key.same_bytes(entry.key) && item.tids().any(|tid| tid == entry.root))
            .then(work)
    }
}
