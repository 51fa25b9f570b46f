//! The statements of a backfill. All go through the table that the caller named, so its privileges,
//! policies and triggers apply. [`find`] says what their parameters stand for.

use crate::admin::server::{
    Found, Need, analyse, execute, find, is_bare_update, partition_condition,
};
use crate::pg::{Growing, Open, raise, with_setting};
use pgrx::PgSqlErrorCode::ERRCODE_SYNTAX_ERROR;
use pgrx::pg_sys::{AccessShareLock, Oid};
use std::ops::Range;
use warm_format::{Block, Xid};

/// The subquery and `coalesce` spare the planner an estimate for each element.
const AT_ADDRESSES: &[u8] = b" AND $2 OPERATOR(pg_catalog.=) ANY ((SELECT $5)::pg_catalog.tid[])";
/// An address may have gone to another row since it was noted.
const OF_SAME_ORIGIN: &[u8] = b" AND coalesce($3 OPERATOR(pg_catalog.=) ANY ($6), false)";

/// Which of the rows that meet the condition a statement is for.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    All,
    /// Just these versions, of one table.
    Listed(&'a [Found]),
}

pub struct Statements {
    root: Oid,
    /// Versions from before this transaction are passed over.
    pub since: Option<Xid>,
    /// Each ends its last line, in case that has a comment.
    assignments: Vec<u8>,
    condition: Vec<u8>,
}

impl Statements {
    /// Raises an error unless each text is what its name says and no more, and the caller may run the
    /// plain `UPDATE`.
    pub fn new(root: Oid, assignments: &[u8], condition: &[u8]) -> Self {
        let [assignments, condition] = [assignments, condition].map(|text| [text, b"\n"].concat());
        let this = Self {
            root,
            since: None,
            assignments,
            condition: [b"(", &condition[..], b")"].concat(),
        };
        let verify = |sql: &[u8], has_condition, flaw: &str, example| {
            analyse(sql);
            if !is_bare_update(sql, has_condition) {
                let hint =
                    format!("Write it like \"{example}\", with no further clause or semicolon.");
                raise(ERRCODE_SYNTAX_ERROR, flaw.to_owned(), &hint);
            }
        };
        let head = this.update_head();
        verify(
            &head,
            false,
            "assignments must be what follows SET",
            "a = 1, b = b + 1",
        );
        let plain = [&head[..], b" WHERE ", &condition].concat();
        verify(
            &plain,
            true,
            "condition must be one expression",
            "a IS NULL",
        );
        execute(&[b"EXPLAIN ", &plain[..]].concat());
        this
    }

    /// The table may have been renamed since the last transaction.
    pub fn open(&self, lock: u32) -> Open {
        Open::named(self.root, Need::Updating, lock)
    }

    fn name(&self) -> Vec<u8> {
        self.open(AccessShareLock).quoted_name()
    }

    fn update_head(&self) -> Vec<u8> {
        [b"UPDATE ", &self.name()[..], b" SET ", &self.assignments].concat()
    }

    fn select(&self, more: &[&[u8]], given: &[Found]) -> Growing<Found> {
        let (head, name) = (b"SELECT $1, $2, $3, $4 FROM ", self.name());
        find(
            &[head, &name[..], b" WHERE ", &self.condition, &more.concat()].concat(),
            given,
        )
    }

    /// A partition's own condition spares the planner even a look at the others.
    fn within(&self, table: Oid) -> Vec<u8> {
        let own = format!(
            " AND $1 OPERATOR(pg_catalog.=) {}::pg_catalog.oid",
            table.to_u32()
        );
        match partition_condition(self.open(AccessShareLock).rel(), table) {
            Some(condition) => [own.as_bytes(), b" AND ", &condition].concat(),
            None => own.into_bytes(),
        }
    }

    fn recent(&self) -> Vec<u8> {
        let test = |xid| {
            format!(
                " AND pg_catalog.age($3) OPERATOR(pg_catalog.<=) \
                 pg_catalog.age('{xid}'::pg_catalog.xid)"
            )
        };
        self.since.map(test).unwrap_or_default().into_bytes()
    }

    /// At most so many of the rows that meet the condition.
    pub fn due_anywhere(&self, most: usize) -> Growing<Found> {
        self.select(&[&self.recent(), format!(" LIMIT {most}").as_bytes()], &[])
    }

    pub fn due_in(&self, table: Oid, Range { start, end }: Range<Block>) -> Growing<Found> {
        let bound = |sign, block| {
            format!(" AND $2 OPERATOR(pg_catalog.{sign}) '({block},0)'::pg_catalog.tid")
        };
        let bounds = bound(">", start) + &bound("<", end);
        self.select(
            &[&self.recent(), &self.within(table), bounds.as_bytes()],
            &[],
        )
    }

    /// Whether a row at any of these addresses of one table meets the condition.
    pub fn is_any_due(&self, rows: &[Found]) -> bool {
        let within = self.within(rows[0].table.into());
        !self.select(&[&within, AT_ADDRESSES], rows).is_empty()
    }

    /// Returns the addresses of the new versions. Nothing is left for the commit to do or wait for.
    pub fn change(&self, rows: Rows<'_>) -> Growing<Found> {
        let (more, given) = match rows {
            Rows::All => (self.recent(), &[][..]),
            Rows::Listed(rows) => {
                let within = self.within(rows[0].table.into());
                ([&within, AT_ADDRESSES, OF_SAME_ORIGIN].concat(), rows)
            }
        };
        let head = self.update_head();
        let sql = [
            &head[..],
            b" WHERE ",
            &self.condition,
            &more,
            b" RETURNING $1, $2",
        ]
        .concat();
        // A row that moves is done with, and needs no room.
        let changed = with_setting(c"warm.auto_room", c"off", || find(&sql, given));
        execute(b"SET CONSTRAINTS ALL IMMEDIATE");
        changed
    }
}
