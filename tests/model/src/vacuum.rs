//! VACUUM: plain, under unusual settings, failing, and held at a pause point while a session writes.

use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use crate::failure::error_at;
use crate::history::{Action, Recovery};
use crate::run::{Blockers, Run};
use crate::server::{Checked, Connection, Transcript, Twin};
use crate::session::Session;
use crate::settings::Settings;

const CLOSE_GATE: &str = "SELECT pg_advisory_lock(4242)";
const OPEN_GATE: &str = "SELECT pg_advisory_unlock(4242)";

impl Run<'_> {
    pub fn vacuum(&mut self, option: &str) -> Checked {
        let sql = self.prepare_vacuum(option)?;
        self.owner.run_on_both(&sql)
    }

    pub fn vacuum_oddly(&mut self, settings: &Settings) -> Checked {
        let sql = self.prepare_vacuum("INDEX_CLEANUP ON")?;
        let mut cleaner = Connection::open("cleaner", self.transcript)?;
        cleaner.run(&settings.for_session())?;
        cleaner.run_on_both(&sql)
    }

    /// Heap has no pause points, so its twin is left alone.
    pub fn vacuum_failing(&mut self, point: &str) -> Checked {
        let sql = Twin::Warm.resolve(&self.prepare_vacuum("INDEX_CLEANUP ON")?);
        let mut cleaner = Connection::open("cleaner", self.transcript)?;
        cleaner.run(&error_at("SESSION", point))?;
        if let Err(refusal) = cleaner.attempt(&sql)? {
            if !refusal.says(point) {
                return Err(format!("{sql}\nfailed: {refusal:?}"));
            }
            self.coverage.events.insert("failed: VACUUM".into());
        }
        Ok(())
    }

    /// On heap as on warm, VACUUM waits for an idle cursor's pin on an index page, freezing for its
    /// pin on a table page, and truncation for every lock.
    fn prepare_vacuum(&mut self, option: &str) -> Checked<String> {
        for session in &mut self.sessions {
            if option == "FREEZE" || session.pins_index() {
                session.close_cursors()?;
            }
        }
        if !matches!(option, "FREEZE" | "INDEX_CLEANUP OFF") {
            self.note_passes()?;
        }
        let truncate = !self.sessions.iter().any(Session::locks_table);
        Ok(format!("VACUUM ({option}, TRUNCATE {truncate}) $twin.t"))
    }

    /// Records whether our pass, and not the server's, is about to put pages into the visibility map.
    fn note_passes(&mut self) -> Checked {
        let pages = self.pages()?;
        if pages <= self.configuration.small_table() {
            return Ok(());
        }
        self.circumstances.insert("two passes");
        let unlogged = self.superuser.read(&format!(
            "SELECT FROM page_header(get_raw_page('warm_twin.t', {pages} - 1)) WHERE lsn = '0/0' AND upper = 8192"
        ))?;
        // After a crash or an incremental backup, the page is likely to be in the file.
        let is_replayed = self.recovery == Some(Recovery::RestoreBackup);
        if !unlogged.is_empty() && is_replayed && !self.configuration.logs_hints() {
            self.circumstances
                .insert("two passes over a page that the WAL lacks");
        }
        Ok(())
    }

    /// Vacuums the warm twin in short rounds, and plays `actions` each time it reaches `point`.
    pub fn vacuum_beside(&mut self, point: &str, actions: &[Action]) -> Checked {
        self.end(Blockers::Lockers)?;
        self.sessions[0].end("COMMIT")?;
        let mode = ["short_rounds", "short_rounds large"][actions.len() % 2];
        let settings = format!(
            "LOAD 'warm_am'; SET warm.test_mode = '{mode}'; \
             SET warm.test_point = {point}; SET warm.test_action = wait"
        );
        let vacuum = "VACUUM (INDEX_CLEANUP ON) warm_twin.t";
        self.superuser.run(&format!(
            "{CLOSE_GATE} /* then, in the background: {settings}; {vacuum} */"
        ))?;
        thread::scope(|scope| {
            let cleaner = scope.spawn(|| {
                let mut cleaner = Connection::open("cleaner", &Transcript::default())?;
                cleaner.run(&settings)?;
                cleaner.run(vacuum)
            });
            let played = self.play_at_pauses(&cleaner, actions);
            let opened = self.superuser.run(OPEN_GATE);
            let vacuumed = cleaner.join().expect("the cleaner does not panic");
            played.and(vacuumed).and(opened)
        })?;
        self.owner
            .run("VACUUM (INDEX_CLEANUP ON) heap_twin.t")
            .map(drop)
    }

    fn play_at_pauses<T>(&mut self, cleaner: &ScopedJoinHandle<T>, actions: &[Action]) -> Checked {
        const PAUSED: &str = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        let mut pauses = 0;
        while !cleaner.is_finished() {
            if self.superuser.read(PAUSED)?.is_empty() {
                thread::sleep(Duration::from_millis(2));
                continue;
            }
            pauses += 1;
            self.coverage.events.insert(format!("round {pauses}"));
            actions.iter().try_for_each(|action| self.act(0, action))?;
            // The waiter is first in the queue, so it passes once.
            self.superuser.run(&format!("{OPEN_GATE}; {CLOSE_GATE}"))?;
        }
        Ok(())
    }
}
