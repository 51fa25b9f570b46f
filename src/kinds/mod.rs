//! The kinds of index, one to a folder. Each keeps its calls into the server in `server.rs`.

mod brin;
mod btree;
mod gin;
mod gist;
mod hash;

use crate::index::{IndexFacts, Kind};
use crate::pg::Rel;
use pgrx::pg_sys;

pub fn describe(table: Rel<'_>, index: Rel<'_>) -> IndexFacts {
    IndexFacts::read(table, index, of(index))
}

#[inline]
pub fn of(index: Rel<'_>) -> Kind {
    match index.method() {
        pg_sys::BTREE_AM_OID => btree::KIND,
        pg_sys::HASH_AM_OID => hash::KIND,
        pg_sys::BRIN_AM_OID => brin::KIND,
        pg_sys::GIN_AM_OID => gin::kind(index),
        pg_sys::GIST_AM_OID => gist::KIND,
        _ => Kind::OPAQUE,
    }
}
