//! Connections, and statements run on either twin.

use std::cell::RefCell;
use std::env;
use std::rc::Rc;

use postgres::error::DbError;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

/// A finding, or an error that no history should cause.
pub type Checked<T = ()> = Result<T, String>;

/// Each row's columns, joined by `|`.
pub type Rows = Vec<String>;

/// The statements of one case, in order, to reproduce a failure by hand.
pub type Transcript = Rc<RefCell<String>>;

/// The twins have the same names in two schemas, so that their errors can be compared.
#[derive(Clone, Copy)]
pub enum Twin {
    Warm,
    Heap,
}

impl Twin {
    pub const BOTH: [Twin; 2] = [Twin::Warm, Twin::Heap];

    /// Fills in `$twin`, the schema, and `$am`, the access method.
    pub fn resolve(self, sql: &str) -> String {
        let am = match self {
            Twin::Warm => "warm",
            Twin::Heap => "heap",
        };
        sql.replace("$twin", "$am_twin").replace("$am", am)
    }
}

/// The fields of an error, less what names a twin or a place in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub sqlstate: String,
    pub constraint: Option<String>,
    fields: Vec<(&'static str, Option<String>)>,
}

impl Refusal {
    pub fn says(&self, words: &str) -> bool {
        let mut texts = self.fields.iter().filter_map(|(_, text)| text.as_ref());
        texts.any(|text| text.contains(words))
    }
}

impl From<&DbError> for Refusal {
    fn from(error: &DbError) -> Self {
        let schema = error.schema().map(|name| name.replace("warm_", "heap_"));
        let context = error
            .where_()
            .map(|text| text.replace(|c: char| c.is_ascii_digit(), ""));
        let mut fields = vec![("schema", schema), ("context", context)];
        let verbatim = [
            ("severity", Some(error.severity())),
            ("message", Some(error.message())),
            (
                "detail",
                error
                    .detail()
                    .filter(|text| !text.starts_with("Index row references tuple")),
            ),
            ("hint", error.hint()),
            ("table", error.table()),
            ("column", error.column()),
            ("datatype", error.datatype()),
        ];
        fields.extend(verbatim.map(|(name, text)| (name, text.map(String::from))));
        Refusal {
            sqlstate: error.code().code().into(),
            constraint: error.constraint().map(String::from),
            fields,
        }
    }
}

pub fn setting(name: &str) -> Checked<String> {
    env::var(name).map_err(|_| format!("{name} is not set"))
}

pub fn superuser() -> Checked<String> {
    setting("PGUSER")
}

pub struct Connection {
    client: Client,
    name: String,
    transcript: Transcript,
}

impl Connection {
    /// Connects as the `PG*` variables say.
    pub fn open(name: &str, transcript: &Transcript) -> Checked<Self> {
        Self::open_as(&superuser()?, name, transcript)
    }

    pub fn open_as(user: &str, name: &str, transcript: &Transcript) -> Checked<Self> {
        let port = setting("PGPORT")?
            .parse()
            .map_err(|error| format!("PGPORT: {error}"))?;
        let mut config = Config::new();
        config
            .host(&setting("PGHOST")?)
            .port(port)
            .user(user)
            .dbname(&setting("PGDATABASE")?)
            .options("-c search_path=model,public -c synchronous_commit=off -c jit=off");
        Ok(Self {
            client: config
                .connect(NoTls)
                .map_err(|error| format!("can't connect: {error:?}"))?,
            name: name.into(),
            transcript: transcript.clone(),
        })
    }

    /// Runs statements that the server may refuse. Leaves them out of the transcript.
    pub fn send(&mut self, sql: &str) -> Checked<Result<Rows, Refusal>> {
        let messages = match self.client.simple_query(sql) {
            Ok(messages) => messages,
            Err(error) => {
                let refusal = error
                    .as_db_error()
                    .ok_or_else(|| format!("{sql}\nlost the server: {error:?}"))?;
                // The error comes before the rollback. Another session must not meet its locks.
                self.client
                    .batch_execute("")
                    .map_err(|lost| format!("{sql}\nfailed: {refusal:?}, and then {lost:?}"))?;
                return Ok(Err(refusal.into()));
            }
        };
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|i| row.get(i).unwrap_or("NULL"))
                    .collect::<Vec<_>>()
                    .join("|"),
            ),
            _ => None,
        });
        Ok(Ok(rows.collect()))
    }

    /// Runs statements that may be refused.
    pub fn attempt(&mut self, sql: &str) -> Checked<Result<Rows, Refusal>> {
        *self.transcript.borrow_mut() += &format!("/* {} */ {sql};\n", self.name);
        self.send(sql)
    }

    /// Runs statements that must succeed.
    pub fn run(&mut self, sql: &str) -> Checked<Rows> {
        self.attempt(sql)?
            .map_err(|refusal| format!("{sql}\nfailed: {refusal:?}"))
    }

    /// As `run`, for the many reads that would drown the transcript.
    pub fn read(&mut self, sql: &str) -> Checked<Rows> {
        self.send(sql)?
            .map_err(|refusal| format!("{sql}\nfailed: {refusal:?}"))
    }

    /// The SQLSTATE with which the warm twin refuses a statement, and the heap twin's.
    pub fn attempt_on_both(&mut self, sql: &str) -> Checked<[Option<String>; 2]> {
        let [warm, heap] = Twin::BOTH.map(|twin| {
            self.attempt(&twin.resolve(sql))
                .map(|outcome| outcome.err().map(|refusal| refusal.sqlstate))
        });
        Ok([warm?, heap?])
    }

    pub fn run_on_both(&mut self, sql: &str) -> Checked {
        Twin::BOTH
            .iter()
            .try_for_each(|twin| self.run(&twin.resolve(sql)).map(drop))
    }
}

pub fn sorted(mut rows: Rows) -> Rows {
    rows.sort();
    rows
}

pub fn expect_same<T: PartialEq + std::fmt::Debug>(what: &str, warm: &T, heap: &T) -> Checked {
    if warm == heap {
        return Ok(());
    }
    Err(format!(
        "the twins differ on: {what}\nwarm: {warm:?}\nheap: {heap:?}"
    ))
}
