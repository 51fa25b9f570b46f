//! Backups, and the recovery that ends a history: the server that comes of it must equal the lost one.

use crate::cluster;
use crate::history::Recovery;
use crate::run::Run;
use crate::server::{Checked, Rows, Twin};

const ROWS: &str = "SELECT ctid, id, version, md5(t::text) FROM $twin.t";

/// Lists only the bits that are set, since empty pages at a table's end need not be recovered.
const MAP: &str = "
    SELECT blkno, bit FROM pg_visibility('$twin.t'),
        LATERAL (VALUES ('visible', all_visible), ('frozen', all_frozen), ('flagged', pd_all_visible)) v (bit, is_set)
    WHERE is_set";

const FALSE_BITS: &str = "
    SELECT 'not flagged', blkno::text FROM pg_visibility('$twin.t') WHERE all_visible AND NOT pd_all_visible
    UNION ALL SELECT 'not visible', t_ctid::text FROM pg_check_visible('$twin.t')
    UNION ALL SELECT 'not frozen', t_ctid::text FROM pg_check_frozen('$twin.t')";

/// What has happened to files since the last checkpoint.
const UNSAVED: &str = "
    SELECT DISTINCT CASE resource_manager WHEN 'Storage' THEN 'truncation' ELSE 'removal' END
    FROM pg_control_checkpoint(), pg_get_wal_records_info(redo_lsn, pg_current_wal_flush_lsn())
    WHERE (resource_manager, record_type) = ('Storage', 'TRUNCATE')
       OR resource_manager = 'Transaction' AND description ~ 'rels:'";

/// The files of unlogged tables that a failed command has made and removed again since the last
/// checkpoint, before it had a transaction ID. No record tells of the removal.
const ABANDONED: &str = "
    SELECT description
    FROM pg_control_checkpoint(), pg_get_wal_records_info(redo_lsn, pg_current_wal_flush_lsn())
    WHERE CASE WHEN resource_manager = 'Storage' AND xid = '0' AND description ~ '_init$'
        THEN pg_stat_file(description, true) IS NULL END";

impl Run<'_> {
    /// Takes the full backup, if the case ends by restoring one.
    pub fn prepare_recovery(&mut self) -> Checked {
        if self.recovery == Some(Recovery::CombineBackups) {
            self.superuser.run("ALTER SYSTEM SET summarize_wal = on")?;
            self.superuser.run("SELECT pg_reload_conf()")?;
        }
        match self.recovery {
            Some(Recovery::RestoreBackup | Recovery::CombineBackups) => self.request("back_up"),
            Some(Recovery::Crash) | None => Ok(()),
        }
    }

    pub fn checkpoint(&mut self) -> Checked {
        if self.recovery != Some(Recovery::CombineBackups) {
            return self.superuser.run("CHECKPOINT").map(drop);
        }
        self.backups_to_combine = true;
        self.request("back_up")
    }

    /// Open transactions are lost with the server.
    pub fn recover(&mut self, recovery: Recovery) -> Checked {
        for session in &mut self.sessions {
            session.close_cursors()?;
        }
        self.coverage.add_counters(&mut self.owner)?;
        let (rows, maps) = (self.read_both(ROWS)?, self.read_both(MAP)?);
        let is_crash = recovery == Recovery::Crash;
        let is_spared = is_crash && self.would_fail_on_heap()?;
        if is_spared {
            self.checkpoint()?;
        }
        self.request(if is_crash { "crash" } else { "restore" })?;
        self.reconnect()?;

        // Clearing a bit leaves the map's LSN alone. So without page images, replay may clear one
        // again and then pass over the record that set it, on heap too.
        let may_lose_bits = is_crash && !self.configuration.full_page_writes;
        let is_kept = !self.table.schema.unlogged;
        for (what, sql, lost, may_lose) in [
            ("the visibility map", MAP, &maps, may_lose_bits),
            ("the rows", ROWS, &rows, false),
        ] {
            for ((twin, lost), found) in Twin::BOTH.iter().zip(lost).zip(self.read_both(sql)?) {
                let lost = if is_kept { &lost[..] } else { &[] };
                let (missing, extra) = (beyond(lost, &found), beyond(&found, lost));
                if !extra.is_empty() || !missing.is_empty() && !may_lose {
                    let table = twin.resolve("$twin.t");
                    return Err(format!(
                        "recovery changed {what} of {table}\nmissing: {missing:?}\nextra: {extra:?}"
                    ));
                }
            }
        }
        let false_bits = self.read_both(FALSE_BITS)?;
        if false_bits.iter().any(|bits| !bits.is_empty()) {
            return Err(format!("the recovered maps are wrong: {false_bits:?}"));
        }
        if is_kept && !is_spared {
            self.record(recovery, !maps[0].is_empty())?;
        }
        Ok(())
    }

    fn would_fail_on_heap(&mut self) -> Checked<bool> {
        // Only flushed WAL can be read, and neither a failed command nor our commits flush it.
        cluster::request("flush", "")?;
        Ok(self.has_lost_page()? || self.has_abandoned_file()?)
    }

    /// Whether a crash now could leave the server with a record that has no image, for a page that
    /// has since been cut off or removed. It can't apply that to a page that was added again, or
    /// check it against a missing one.
    fn has_lost_page(&mut self) -> Checked<bool> {
        let server = self.configuration;
        let checks_without_images = !server.wal_consistency_checking.is_empty()
            && !server.checksums
            && !server.wal_log_hints;
        if server.full_page_writes && !checks_without_images {
            return Ok(false);
        }
        let harms = |event: &String| checks_without_images || event == "truncation";
        Ok(self.superuser.read(UNSAVED)?.iter().any(harms))
    }

    /// Whether replay would bring back a part of an unlogged table, which the server then fails to
    /// reset. At the higher levels of WAL, a command has its ID from its first lock.
    fn has_abandoned_file(&mut self) -> Checked<bool> {
        if self.configuration.wal_level != "minimal" {
            return Ok(false);
        }
        Ok(!self.superuser.read(ABANDONED)?.is_empty())
    }

    fn record(&mut self, mut recovery: Recovery, has_map: bool) -> Checked {
        if recovery == Recovery::CombineBackups && !self.backups_to_combine {
            recovery = Recovery::RestoreBackup;
        }
        let stale = "SELECT index FROM warm_stale('warm_twin.t') WHERE stale_entries > 0";
        let stale = self.owner.read(stale)?;
        let has_stale_terms = stale.iter().any(|index| index.contains(".gin_"));
        let mut circumstances = self.configuration.settings();
        circumstances.extend(self.circumstances.iter().map(|text| text.to_string()));
        circumstances.extend((!stale.is_empty()).then(|| "stale entries".into()));
        circumstances.extend(has_stale_terms.then(|| "stale terms".into()));
        let events = &mut self.coverage.events;
        events.extend(
            circumstances
                .iter()
                .map(|text| format!("recovered: {text}")),
        );
        events.extend(has_map.then(|| format!("map recovered: {recovery:?}")));
        Ok(())
    }

    fn request(&mut self, method: &str) -> Checked {
        *self.transcript.borrow_mut() += &format!("-- {method}\n");
        cluster::request(method, "").map(drop)
    }

    fn read_both(&mut self, sql: &str) -> Checked<[Rows; 2]> {
        let [warm, heap] = Twin::BOTH.map(|twin| self.superuser.read(&twin.resolve(sql)));
        Ok([warm?, heap?])
    }
}

fn beyond<'a>(rows: &'a [String], others: &[String]) -> Vec<&'a String> {
    rows.iter().filter(|row| !others.contains(row)).collect()
}
