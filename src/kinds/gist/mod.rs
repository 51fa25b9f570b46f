//! GiST. To updates it is an [opaque](super::opaque) index; only the checker can read it.

mod check;
mod server;

use crate::index::facts::OpenIndex;
use crate::index::kind::Kind;
use crate::vetting::contents::Contents;

pub struct Gist;

impl Kind for Gist {
    fn contents<'a>(&self, index: OpenIndex<'a>) -> Option<Contents<'a>> {
        Some(Contents::Terms(Box::new(check::Reader::new(index))))
    }
}
