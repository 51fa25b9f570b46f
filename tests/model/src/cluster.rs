//! The server on which a case is played. `harness/model_servers.py` runs it for us.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, Once, PoisonError};

use crate::database;
use crate::server::{Checked, setting};

/// The kinds of WAL record that the library writes. `all` would not do for `wal_consistency_checking`:
/// the server's own GiST deletions fail that check.
pub const OUR_RECORDS: &str = "heap,heap2,btree,hash,gin,generic";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Configuration {
    pub checksums: bool,
    pub wal_log_hints: bool,
    pub wal_level: &'static str,
    pub full_page_writes: bool,
    pub wal_consistency_checking: &'static str,
    /// `shared_buffers`, in pages.
    pub buffers: u32,
}

impl Configuration {
    pub const DEFAULT: Self = Configuration {
        checksums: false,
        wal_log_hints: false,
        wal_level: "replica",
        full_page_writes: true,
        wal_consistency_checking: "",
        buffers: 16384,
    };

    pub fn allows_backups(&self) -> bool {
        self.wal_level != "minimal"
    }

    pub fn logs_hints(&self) -> bool {
        self.checksums || self.wal_log_hints
    }

    /// VACUUM makes two passes over a table with more pages than this.
    pub fn small_table(&self) -> u32 {
        (self.buffers / 4).min(1024)
    }

    /// As `name=value`.
    pub fn settings(&self) -> Vec<String> {
        let switch = |is_on| if is_on { "on" } else { "off" };
        vec![
            format!("data_checksums={}", switch(self.checksums)),
            format!("wal_log_hints={}", switch(self.wal_log_hints)),
            format!("wal_level={}", self.wal_level),
            format!("full_page_writes={}", switch(self.full_page_writes)),
            format!("wal_consistency_checking={}", self.wal_consistency_checking),
            format!("shared_buffers={}", self.buffers),
            format!("max_wal_senders={}", 2 * u8::from(self.allows_backups())),
        ]
    }
}

/// The running server's configuration, if the next case may have that server too.
static REUSABLE: Mutex<Option<Configuration>> = Mutex::new(None);

fn reusable(configuration: Option<Configuration>) -> Option<Configuration> {
    let mut slot = REUSABLE.lock().unwrap_or_else(PoisonError::into_inner);
    std::mem::replace(&mut slot, configuration)
}

/// Makes a server of this configuration the one that connections reach.
pub fn provide(configuration: Configuration) -> Checked {
    if reusable(None) != Some(configuration) {
        start(configuration)?;
    }
    reusable(Some(configuration));
    Ok(())
}

/// As `provide`, but no other case has used the server, or will.
pub fn start(configuration: Configuration) -> Checked {
    static PREPARE: Once = Once::new();
    PREPARE.call_once(|| {
        request("prepare", &database::create()).unwrap_or_else(|error| panic!("{error}"));
    });
    retire();
    request("start", &configuration.settings().join("\n")).map(drop)
}

/// Keeps the next case from what a failed one has left.
pub fn retire() {
    reusable(None);
}

/// Whether the running server's incremental backups can be trusted.
pub fn can_combine() -> Checked<bool> {
    Ok(request("can_combine", "")? == "true")
}

pub fn request(method: &str, argument: &str) -> Checked<String> {
    let address = setting("WARM_SERVERS")?;
    let exchange = || -> io::Result<String> {
        let (mut stream, mut answer) = (UnixStream::connect(&address)?, String::new());
        write!(stream, "{method}\n{argument}")?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_to_string(&mut answer)?;
        Ok(answer)
    };
    let answer = exchange().map_err(|error| format!("{address}: {error}"))?;
    match answer.strip_prefix("ok\n") {
        Some(text) => Ok(text.into()),
        None => Err(format!("{method}: {answer}")),
    }
}
