//! What scans ask of a kind, besides which entry has led them to a row.

use super::Deleter;
use crate::pg::ScanState;

pub trait Scan: ScanState {
    /// Takes the stale entries that a scan meets. It holds no lock, and deletes only when that pays.
    fn cleanup(&self) -> Box<dyn Deleter>;

    /// Its scans owe no order, and can be [aimed](ScanState::aim).
    fn can_detour(&self) -> bool {
        false
    }
}
