//! SP-GiST and every extension's index. We can't tell their entries apart,
//! so they are skipped while a row's entry stays the same, and never get a stale one.

use crate::index::kind::Kind;

pub struct Opaque;

impl Kind for Opaque {}
