//! What we know of a table's indexes, and what each kind of index offers.

#![deny(unsafe_code)]

pub mod bottom_up;
pub mod btree;
pub mod cache;
pub mod code;
pub mod definition;
pub mod entry;
pub mod hash;
pub mod purge;
pub mod stale;
pub mod suspects;
