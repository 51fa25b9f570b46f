//! Changing pages, with their WAL.

use super::{Exclusive, Locked, Pinned, Rel, unguarded};
use pgrx::pg_sys;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;
use warm_format::{Edit, FLAGS_AT, PAGE_FULL, Version};

/// The number of the generic resource manager.
const GENERIC: u8 = 20;
const _: () = assert!(GENERIC as u32 == pg_sys::RmgrIds::RM_GENERIC_ID);

/// A WAL record about one page.
pub struct Record<'a> {
    pub manager: u8,
    pub kind: u8,
    pub main_data: &'a [u8],
    pub page_data: &'a [u8],
}

impl Locked<'_, Exclusive> {
    /// Applies `edit` to this page of `table`, in one generic WAL record unless it is empty.
    #[inline]
    pub fn apply(&mut self, table: Rel<'_>, edit: &Edit) {
        if !edit.payload().is_empty() {
            self.overwrite(table, edit);
        }
        if !table.is_permanent() {
            // VACUUM tells by the LSN whether a page has a new link. The buffer may have been
            // written out since heap changed it.
            self.set_lsn(self.page().lsn() + 1);
            // SAFETY: we hold the exclusive lock.
            unsafe { unguarded::MarkBufferDirty(self.pinned().raw()) };
        }
    }

    /// The same for any page, and an edit that is not empty.
    pub fn overwrite(&mut self, rel: Rel<'_>, edit: &Edit) {
        let record = Record {
            manager: GENERIC,
            kind: 0,
            main_data: &[],
            page_data: edit.payload(),
        };
        self.change(rel, &record, |page| {
            for (at, bytes) in edit.fragments() {
                // SAFETY: fragments lie within the page, which we have locked. A
                // note is stored in one piece, for those who peek at it.
                unsafe {
                    match <[u8; 4]>::try_from(bytes) {
                        Ok(word) if at % 4 == 0 => {
                            (page.add(at).cast::<u32>()).write_volatile(u32::from_le_bytes(word))
                        }
                        _ => (page.add(at)).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
                    }
                }
            }
        });
    }

    /// Runs `modify` on the page and logs an image of it, as one critical section.
    pub fn change_whole(&mut self, rel: Rel<'_>, modify: impl FnOnce(*mut u8)) {
        // SAFETY: we hold the exclusive lock, and the page has the standard layout.
        unsafe {
            pg_sys::CritSectionCount += 1;
            modify(self.raw_page());
            unguarded::MarkBufferDirty(self.pinned().raw());
            if rel.needs_wal() {
                pg_sys::log_newpage_buffer(self.pinned().raw(), true);
            }
            pg_sys::CritSectionCount -= 1;
        }
    }

    /// Runs `modify` on the page and logs `record`, as one critical section.
    pub fn change(&mut self, rel: Rel<'_>, record: &Record<'_>, modify: impl FnOnce(*mut u8)) {
        let page = self.raw_page();
        self.log(None, rel, record, || modify(page));
    }

    /// The same for this page and an `other`, which is the record's second block and has no data.
    pub fn change_both(
        &mut self,
        other: &mut Locked<'_, Exclusive>,
        rel: Rel<'_>,
        record: &Record<'_>,
        modify: impl FnOnce(*mut u8, *mut u8),
    ) {
        let pages = (self.raw_page(), other.raw_page());
        self.log(Some(other), rel, record, || modify(pages.0, pages.1));
    }

    #[inline]
    fn log(
        &mut self,
        other: Option<&mut Locked<'_, Exclusive>>,
        rel: Rel<'_>,
        record: &Record<'_>,
        modify: impl FnOnce(),
    ) {
        let buffers = [
            Some(self.pinned()),
            other.as_ref().map(|other| other.pinned()),
        ];
        let buffers = || (0..).zip(buffers.into_iter().flatten().map(Pinned::raw));
        // SAFETY: we hold the exclusive locks. The registered data outlives the
        // insertion, which only reads it. An error in between ends in a restart
        // and recovery, as in any critical section.
        unsafe {
            pg_sys::CritSectionCount += 1;
            modify();
            buffers().for_each(|(_, buffer)| unguarded::MarkBufferDirty(buffer));
            if rel.needs_wal() {
                let (main, page) = (record.main_data, record.page_data);
                unguarded::XLogBeginInsert();
                if !main.is_empty() {
                    unguarded::XLogRegisterData(main.as_ptr(), main.len() as _);
                }
                // The check of a generic record takes hint bits for damage, but skips an image.
                let is_checked = record.manager == GENERIC
                    && *pg_sys::wal_consistency_checking.add(GENERIC.into());
                let image = u32::from(is_checked) * pg_sys::REGBUF_FORCE_IMAGE;
                for (id, buffer) in buffers() {
                    let flags = pg_sys::REGBUF_STANDARD | image;
                    unguarded::XLogRegisterBuffer(id, buffer, flags as u8);
                }
                if !page.is_empty() {
                    unguarded::XLogRegisterBufData(0, page.as_ptr(), page.len() as _);
                }
                let lsn = unguarded::XLogInsert(record.manager, record.kind);
                self.set_lsn(lsn);
                if let Some(other) = other {
                    other.set_lsn(lsn);
                }
            }
            pg_sys::CritSectionCount -= 1;
        }
    }

    fn set_lsn(&mut self, lsn: u64) {
        // SAFETY: the page starts with its LSN, high half first, and is locked. Scans read it
        // without the lock.
        unsafe { AtomicU64::from_ptr(self.raw_page().cast()) }.store(lsn.rotate_left(32), Release)
    }

    /// Seals those first versions of chains that are `wanted`, with no WAL. `edit` must follow under
    /// this lock. It takes the frozen ones, whose flags `wal_consistency_checking` compares.
    pub fn seal(&mut self, edit: &mut Edit, wanted: impl Fn(Version<'_>) -> bool) {
        for root in 1..self.page().last_offset() + 1 {
            match self.page().head(root).filter(|&head| wanted(head)) {
                None => {}
                Some(head) if head.is_frozen() => edit.seal([head].into_iter()),
                Some(head) => {
                    let (at, byte) = head.seal_byte();
                    // SAFETY: the byte is in a version's header, on the page that we have locked.
                    unsafe { self.raw_page().add(at).write_volatile(byte) }
                }
            }
        }
    }

    /// Asks the page's next reader to prune it. A hint, so it is not logged.
    pub fn hint_full(&mut self) {
        // SAFETY: the flags are aligned, and the page is locked.
        unsafe { *self.raw_page().add(FLAGS_AT).cast::<u16>() |= PAGE_FULL }
    }
}
