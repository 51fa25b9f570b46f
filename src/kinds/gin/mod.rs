//! GIN. To updates it is an opaque index; only the checker can read it.

mod check;
mod postings;
mod server;

use crate::index::Kind;
use crate::untrusted::Contents;

pub const KIND: Kind = Kind {
    check: Some(|index| Contents::Terms(Box::new(check::Reader::new(index.rel)))),
    ..Kind::OPAQUE
};
