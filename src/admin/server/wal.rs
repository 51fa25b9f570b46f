//! How much of the WAL each of this database's files has lately taken.

use super::{compat, wal_position};
use crate::pg::{Finally, Harmless, Scratch, attempt, shmem};
use pgrx::pg_sys::{self, Oid, XLogReaderState};
use std::collections::HashMap;
use std::time::Instant;

unsafe extern "C-unwind" {
    fn read_local_xlog_page_no_wait(
        reader: *mut XLogReaderState,
        page: u64,
        length: i32,
        record: u64,
        into: *mut std::ffi::c_char,
    ) -> i32;
    fn wal_segment_open(reader: *mut XLogReaderState, segment: u64, timeline: *mut u32);
    fn wal_segment_close(reader: *mut XLogReaderState);
}

/// A file's tablespace, database and number.
pub type File = [Oid; 3];

#[derive(Default)]
pub struct WalShares {
    /// Where to go on reading.
    next: u64,
    /// A record counts for the file of its first page.
    bytes: HashMap<File, u64>,
    elsewhere: u64,
    /// Such as commits, which are shared out among the databases.
    of_no_file: u64,
}

impl WalShares {
    pub fn from_now() -> Self {
        Self {
            next: wal_position().unwrap_or(0),
            ..Self::default()
        }
    }

    /// Counts what has been flushed since the last call. What can't be read by the `deadline`, or has
    /// been removed, is left out.
    pub fn read_on(&mut self, deadline: Instant) {
        if attempt(Harmless::MissingFile, || self.read(deadline)) != Some(true) {
            self.next = wal_position().unwrap_or(0);
        }
    }

    /// False unless it has come to the end.
    fn read(&mut self, deadline: Instant) -> bool {
        let (mut state, _scratch) = (
            pg_sys::ReadLocalXLogPageNoWaitPrivate::default(),
            Scratch::enter(),
        );
        let mut routine = pg_sys::XLogReaderRoutine {
            page_read: Some(read_local_xlog_page_no_wait),
            segment_open: Some(wal_segment_open),
            segment_close: Some(wal_segment_close),
        };
        // SAFETY: the reader is in the scratch, and its state outlives it. Its file is closed also
        // after an error. `next` is where a record begins.
        unsafe {
            let (size, none, state) = (pg_sys::wal_segment_size, std::ptr::null(), &raw mut state);
            let reader = pg_sys::XLogReaderAllocate(size, none, &mut routine, state.cast());
            let _close = Finally(|| {
                _ = reader
                    .as_ref()
                    .filter(|it| it.seg.ws_file >= 0)
                    .map(|_| wal_segment_close(reader))
            });
            if reader.is_null() {
                return false;
            }
            pg_sys::XLogBeginRead(reader, self.next);
            while let Some(record) =
                pg_sys::XLogReadRecord(reader, &mut std::ptr::null_mut()).as_ref()
            {
                let decoded = &*(*reader).record;
                let blocks = decoded.blocks.as_slice((decoded.max_block_id + 1) as usize);
                *match blocks
                    .iter()
                    .find(|block| block.in_use)
                    .map(compat::file_of_block)
                {
                    Some(file) if file[1] == shmem::database() => {
                        self.bytes.entry(file).or_default()
                    }
                    Some(_) => &mut self.elsewhere,
                    None => &mut self.of_no_file,
                } += u64::from(record.xl_tot_len);
                self.next = (*reader).EndRecPtr;
                crate::pg::check_for_interrupts();
                if Instant::now() > deadline {
                    return false;
                }
            }
            (*state).end_of_wal
        }
    }

    /// Their share of this database's.
    pub fn of(&self, files: &[File]) -> f64 {
        let here: u64 = self.bytes.values().sum();
        let own: u64 = files.iter().filter_map(|file| self.bytes.get(file)).sum();
        let with_others = 1.0 + self.of_no_file as f64 / (here + self.elsewhere).max(1) as f64;
        own as f64 / (here.max(1) as f64 * with_others)
    }
}
