//! Settings that few sessions have. They change how values are read, printed and stored.

/// Each setting has two unusual values.
#[rustfmt::skip]
pub const SETTINGS: &[(&str, [&str; 2])] = &[
    ("extra_float_digits", ["0", "-10"]),
    ("bytea_output", ["escape", "escape"]),
    ("TimeZone", ["UTC+3", "Asia/Kolkata"]),
    ("timezone_abbreviations", ["Australia", "India"]),
    ("DateStyle", ["German, DMY", "SQL, MDY"]),
    ("IntervalStyle", ["iso_8601", "sql_standard"]),
    // The driver knows only UTF-8, so such a session must exchange nothing but ASCII.
    ("client_encoding", ["LATIN1", "WIN1250"]),
    ("default_text_search_config", ["simple", "french"]),
    ("default_toast_compression", ["lz4", "lz4"]),
    ("quote_all_identifiers", ["on", "on"]),
    ("array_nulls", ["off", "off"]),
    ("xmlbinary", ["hex", "hex"]),
];

/// The settings that decide how a value is printed.
pub const OF_OUTPUT: [&str; 6] = [
    "quote_all_identifiers",
    "extra_float_digits",
    "bytea_output",
    "TimeZone",
    "DateStyle",
    "IntervalStyle",
];

/// Names and values.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub Vec<(&'static str, &'static str)>);

impl Settings {
    pub fn choose(settings: &[(&'static str, [&'static str; 2])], variant: usize) -> Self {
        let values = settings
            .iter()
            .map(|(name, values)| (*name, values[variant]));
        Settings(values.collect())
    }

    pub fn for_session(&self) -> String {
        self.statement(false)
    }

    pub fn for_transaction(&self) -> String {
        self.statement(true)
    }

    /// Passes over a value that the server was built without.
    fn statement(&self, local: bool) -> String {
        let set = |(name, value): &(&str, &str)| match *value {
            "lz4" => format!(
                "SELECT set_config(name, '{value}', {local}) FROM pg_settings \
                 WHERE name = '{name}' AND '{value}' = ANY (enumvals)"
            ),
            _ => format!(
                "SET {}{name} = '{value}'",
                if local { "LOCAL " } else { "" }
            ),
        };
        self.0.iter().map(set).collect::<Vec<_>>().join("; ")
    }
}
