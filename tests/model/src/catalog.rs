//! The columns and indexes from which schemas are drawn.

use std::fmt;

/// A column whose values are numbered: the SQL function `<name>_of(k)` gives value `k`.
/// Value 0 is NULL. Where the type allows, `2k` and `2k + 1` are equal but differ in bytes.
pub struct Column {
    pub name: &'static str,
    pub sql_type: &'static str,
    pub value: &'static str,
    /// Makes a small change, chosen by `$k`, to the value `$v`.
    pub edit: Option<&'static str>,
}

const fn column(name: &'static str, sql_type: &'static str, value: &'static str) -> Column {
    Column {
        name,
        sql_type,
        value,
        edit: None,
    }
}

impl Column {
    const fn edited(mut self, edit: &'static str) -> Self {
        self.edit = Some(edit);
        self
    }
}

const TOGGLE_ELEMENT: &str =
    "CASE WHEN $k = ANY ($v) THEN array_remove($v, $k) ELSE array_append($v, $k) END";

const TWO_CASES: &str = "(ARRAY['key', 'KEY'])[k % 2 + 1] || k / 2";

#[rustfmt::skip]
pub const COLUMNS: &[Column] = &[
    column("a", "int", "k"),
    column("b", "int", "k"),
    column("num", "numeric", "round((k / 2)::numeric, k % 2 + 1)"),
    column("flt", "float8", "coalesce(('{NaN,0,-0}'::float8[])[k], k)"),
    // Mixed padding trips an assertion when a btree leaf splits, on heap too.
    column("chr", "bpchar", "k / 2 || repeat(' ', k % 2 * (current_setting('debug_assertions') = 'off')::int)"),
    column("span", "interval", "k / 2 * ('{1 day,24 hours}'::interval[])[k % 2 + 1]"),
    column("txt", "text", TWO_CASES),
    column("nocase", "text", TWO_CASES),
    column("label", "name", TWO_CASES),
    column("state", "text", "(ARRAY['done', 'todo', 'doing'])[k % 3 + 1]"),
    column("lock_key", "int", "k"),
    column("ticket", "text", "repeat((ARRAY['key', 'KEY'])[k % 2 + 1] || k / 2, 1 + k / 2 % 2 * 600)"),
    column("uniq", "int", "k"),
    column("slot", "int4range", "int4range(k, k + 1)"),
    column("packed", "text", "repeat(k || ' compressible', 1 + k % 2 * 300)"),
    column("big", "text", "repeat(md5(k::text), 1 + k % 2 * 100)"),
    column("doc", "jsonb", "jsonb_build_object('k', k / 2, 'fill', repeat('x', k % 2 * 3000))"),
    column("words", "tsvector", "(k / 2 || ' fill' || repeat('x', k % 2 * 1500))::tsvector"),
    column("pair", "pair", "jsonb_populate_record(NULL::pair, jsonb_build_object('x', k / 2, 'y', k % 2))"),
    column("tags", "int[]", "ARRAY[k, k / 2 + 100]"),
    column("ballast", "text", "repeat(md5(k::text), 14)"),
    column("lat", "float8", "k / 7::float8"),
    column("spot", "point", "point(k / 7::float8, k)"),
    column("seen", "timestamptz", "to_timestamp(1700000000 + k * 4000000.25)"),
    column("stamp", "timestamp", "CASE k WHEN 5 THEN 'infinity' ELSE timestamp '2024-03-30' + k * interval '17 hours' END"),
    column("bytes", "bytea", "int4send(k * 37) || 'key'"),
    column("word", "text", "chr(233) || k"),
    column("val", "text", "CASE k % 4 WHEN 1 THEN 'n/a' WHEN 3 THEN k || '.5' ELSE k::text END"),
    column("attrs", "jsonb", "jsonb_build_object('k', k, 'name', chr(233), 't', '2024-01-02 03:04:0' || k % 8 || '+02')"),
    // Documents. Their values share most terms, and value 7 has none.
    column("marks", "int[]",
        "CASE k WHEN 7 THEN '{}' ELSE ARRAY[k, k / 2, nullif(k + 100, 106), 20, 21, 22, 23, 24, 25, 26, 27, 28] END")
        .edited(TOGGLE_ELEMENT),
    column("members", "int[]", "CASE k WHEN 7 THEN '{}' ELSE ARRAY[k, k / 2, 20, 21, 22, 23] END").edited(TOGGLE_ELEMENT),
    column("fields", "jsonb",
        "CASE k WHEN 7 THEN '{}' ELSE jsonb_build_object('k', k, 'list', ARRAY[k / 2, 20, 21, 22, 23, 24], 'in', '{\"a\": 1}'::jsonb, \
         'essay', (SELECT string_agg(repeat(md5(n::text), 2), '') FROM generate_series(1, k % 4 / 3 * 90) n)) END")
        .edited("CASE WHEN $v ? 'f$k' THEN $v - 'f$k' ELSE $v || '{\"f$k\": true}' END"),
    column("lexemes", "tsvector", "CASE k WHEN 7 THEN '' ELSE format('w%s:1A w%s:2 a b c d e f', k, k / 2) END")
        .edited("CASE WHEN $v @@ 'w$k'::tsquery THEN ts_delete($v, 'w$k') ELSE $v || 'w$k'::tsvector END"),
    column("prose", "text", "CASE k WHEN 7 THEN '' ELSE format('word%s is in a sentence that has word%s', k, k / 2) END")
        .edited("CASE WHEN $v LIKE '%word$k%' THEN replace($v, 'word$k', 'word') ELSE $v || ' word$k' END"),
    column("pairs", "contrib.hstore", "CASE k WHEN 7 THEN '' ELSE format('k=>%s, f%s=>NULL, a=>1, b=>2, c=>3', k, k / 2) END")
        .edited("CASE WHEN contrib.exist($v, 'f$k') THEN contrib.delete($v, 'f$k'::text) ELSE contrib.hs_concat($v, 'f$k=>on') END"),
    column("amounts", "numeric[]", "ARRAY[k, k / 2 + 100]"),
    column("pad", "text", "repeat('.', k % 8 * 12)"),
];

/// The columns that drawn expressions read.
pub const INPUTS: &[&str] = &[
    "a", "num", "flt", "span", "txt", "nocase", "label", "slot", "packed", "doc", "words", "tags",
    "lat", "spot", "seen", "stamp", "bytes", "word", "val", "attrs",
];

/// Collations and storage that a type's name can't express. `big` and `doc` go out of line
/// uncompressed, `packed` is compressed in line, and `pad` takes its full width on the page.
pub const COLUMN_OPTIONS: &str = "ALTER nocase TYPE text COLLATE ignore_case, \
    ALTER ticket TYPE text COLLATE ignore_case, \
    ALTER big SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL, ALTER packed SET STORAGE MAIN, \
    ALTER pad SET STORAGE PLAIN";

/// What the cheap path does with an index, when it is the only one beside the primary key.
#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    /// A change writes to this index alone.
    Written,
    /// A change writes to this index and to the one named, which is on the same column. From
    /// version 16, a change to BRIN indexes alone is HOT and never comes our way.
    WrittenWith(&'static str),
    /// A change is an ordinary update.
    Ordinary,
    /// As `Ordinary`, but its columns can change in bytes while its entry stays, and that is cheap.
    Spared,
}

/// The order and the columns that a btree can return.
pub struct Sorted {
    pub order: &'static [&'static str],
    pub covers: &'static str,
}

pub struct Index {
    pub name: &'static str,
    /// What follows `CREATE INDEX name ON t`, or `ADD CONSTRAINT name`.
    pub definition: &'static str,
    pub constraint: Constraint,
    /// The columns that decide its entries.
    pub columns: &'static [&'static str],
    /// Conditions that it can answer, over the value number `$k`.
    pub probes: &'static [&'static str],
    pub sorted: Option<Sorted>,
    pub path: Path,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Listed,
    /// From the server's functions, so it may fail or follow a setting. If `repair` is there, that
    /// statement replaces the values on which it is known to fail.
    Drawn {
        repair: Option<&'static str>,
    },
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Constraint {
    None,
    Unique,
    Exclusion,
}

type Names = &'static [&'static str];

const fn index(
    name: &'static str,
    definition: &'static str,
    columns: Names,
    probes: Names,
) -> Index {
    Index {
        name,
        definition,
        constraint: Constraint::None,
        columns,
        probes,
        sorted: None,
        path: Path::Written,
        origin: Origin::Listed,
    }
}

impl Index {
    const fn sorted(mut self, order: Names, covers: &'static str) -> Self {
        self.sorted = Some(Sorted { order, covers });
        self
    }

    const fn taking(mut self, path: Path) -> Self {
        self.path = path;
        self
    }

    const fn enforcing(mut self, constraint: Constraint) -> Self {
        self.constraint = constraint;
        self
    }

    pub fn is_btree(&self) -> bool {
        self.definition.starts_with('(')
    }

    pub fn is_gin(&self) -> bool {
        self.definition.starts_with("USING gin ")
    }

    pub fn is_drawn(&self) -> bool {
        self.origin != Origin::Listed
    }

    pub fn can_cluster(&self) -> bool {
        self.sorted.is_some() && !self.definition.contains("WHERE")
    }
}

const ON_A: Names = &[
    "a = $k",
    "a >= $k",
    "a IN ($k, $k + 1, $k + 3)",
    "a IS NULL",
];
const ON_CHR: Names = &["chr = chr_of($k)", "chr >= ''"];

/// A deduplicated `bpchar` index can file `'a '` in the posting list of `'a'`, on heap too. Its rows
/// must all be found, but neither an index-only scan nor amcheck can vouch for their spelling.
pub const MIXES_SPELLINGS: &str = "padded_merged";

const ON_MARKS: Names = &[
    "marks @> ARRAY[$k, 20]",
    "marks && ARRAY[$k, 101]",
    "marks <@ ARRAY[$k, $k / 2, $k + 100, 20, 21, 22, 23, 24, 25, 26, 27, 28]",
    "marks = '{}'",
    "marks = marks_of($k)",
    "marks @> '{}'",
];

/// The GIN index that stays ordinary, since equal numbers can differ in bytes.
pub const UNKNOWN_TERMS: &str = "gin_amounts";

#[rustfmt::skip]
pub const INDEXES: &[Index] = &[
    index("plain", "(a)", &["a"], ON_A).sorted(&["a"], "a"),
    index("undeduplicated", "(b DESC) WITH (deduplicate_items = off)", &["b"], &["b = $k", "b <= $k"])
        .sorted(&["b DESC"], "b"),
    index("two_keys", "(a, b DESC)", &["a", "b"], &["a = $k AND b > 1", "a > 0", "b = $k"])
        .sorted(&["a", "b DESC"], "a, b"),
    index("covering", "(b) INCLUDE (txt)", &["b", "txt"], &["b = $k", "b > 0"]).sorted(&["b"], "b, txt"),
    index("partial", "(a) WHERE state = 'todo'", &["a", "state"], &["state = 'todo'", "state = 'todo' AND a = $k"])
        .sorted(&["a"], "a"),
    index("expression", "(lower(txt))", &["txt"], &["lower(txt) = lower(txt_of($k))", "lower(txt) > 'a'"])
        .sorted(&["lower(txt)"], "txt"),
    index("generated", "(total)", &["a", "b"], &["total = $k", "total > $k"]).sorted(&["total"], "total"),
    index("numerics", "(num)", &["num"], &["num = num_of($k)", "num >= 0"]).sorted(&["num"], "num"),
    index("floats", "(flt)", &["flt"], &["flt = flt_of($k)", "flt >= 0"]).sorted(&["flt"], "flt"),
    index("padded", "(chr) WITH (deduplicate_items = off)", &["chr"], ON_CHR).sorted(&["chr"], "chr"),
    index(MIXES_SPELLINGS, "(chr)", &["chr"], ON_CHR).sorted(&["chr"], "chr::text"),
    index("intervals", "(span)", &["span"], &["span = span_of($k)", "span >= '0'"]).sorted(&["span"], "span"),
    index("collated", "(nocase)", &["nocase"], &["nocase = nocase_of($k)", "nocase > 'a'"])
        .sorted(&["nocase"], "nocase"),
    index("names", "(label)", &["label"], &["label = label_of($k)", "label > ''"]).sorted(&["label"], "label"),
    index("compressed", "(packed)", &["packed"], &["packed = packed_of($k)", "packed > ''"])
        .sorted(&["packed"], "md5(packed)"),
    index("toasted_input", "(md5(big))", &["big"], &["md5(big) = md5(big_of($k))", "md5(big) > ''"])
        .sorted(&["md5(big)"], "md5(big)"),
    index("wide", "(a, ballast, ballast, ballast)", &["a", "ballast"], &["a = $k"]).sorted(&["a"], "a"),

    index("hashed", "USING hash (b)", &["b"], &["b = $k", "b IN ($k, $k + 1)"]),
    index("hashed_numerics", "USING hash (num)", &["num"], &["num = num_of($k)"]),
    index("hashed_toast", "USING hash (big)", &["big"], &["big = big_of($k)"]),
    index("hashed_partial", "USING hash (lower(txt)) WITH (fillfactor = 10) WHERE state <> 'done'", &["txt", "state"],
        &["lower(txt) = lower(txt_of($k)) AND state <> 'done'"]),

    index("ranges", "USING brin (a) WITH (pages_per_range = 1)", &["a"], ON_A).taking(Path::WrittenWith("plain")),
    index("ranges_bloom", "USING brin (b int4_bloom_ops) WITH (pages_per_range = 2)", &["b"], &["b = $k"])
        .taking(Path::WrittenWith("undeduplicated")),

    index("one_doing", "(lock_key) WHERE state = 'doing'", &["state", "lock_key"],
        &["state = 'doing'", "state = 'doing' AND lock_key = $k"])
        .sorted(&["lock_key"], "lock_key").enforcing(Constraint::Unique),
    index("one_open", "(lock_key, a) WHERE b IS NULL OR b < 4", &["b", "lock_key", "a"],
        &["(b IS NULL OR b < 4)", "b IS NULL AND lock_key = $k"])
        .sorted(&["lock_key", "a"], "lock_key, a").enforcing(Constraint::Unique),
    index("one_ticket", "(ticket) WHERE state <> 'done'", &["state", "ticket"],
        &["state <> 'done'", "state <> 'done' AND ticket = ticket_of($k)"])
        .sorted(&["ticket"], "md5(ticket)").enforcing(Constraint::Unique),

    index("always_unique", "(uniq)", &["uniq"], &["uniq = $k", "uniq > 0"])
        .sorted(&["uniq"], "uniq").enforcing(Constraint::Unique),
    index("always_one_ticket", "(ticket, num) INCLUDE (b)", &["ticket", "num", "b"],
        &["ticket = ticket_of($k)", "ticket > ''"])
        .sorted(&["ticket", "num"], "md5(ticket), num, b").enforcing(Constraint::Unique),
    index("unique_by_code", "(abs(uniq))", &["uniq"], &["abs(uniq) = $k"])
        .enforcing(Constraint::Unique).taking(Path::Ordinary),
    index("no_overlap", "EXCLUDE USING gist (slot WITH &&)", &["slot"], &["slot && int4range($k, $k + 3)"])
        .enforcing(Constraint::Exclusion).taking(Path::Ordinary),
    index("user_predicate", "(a) WHERE is_small(b)", &["b", "a"], &["is_small(b)", "is_small(b) AND a = $k"])
        .sorted(&["a"], "a").taking(Path::Spared),
    index("user_expression", "(is_small(b))", &["b"], &["is_small(b) = ($k < 4)"]).taking(Path::Ordinary),
    index("composite", "(pair)", &["pair"], &["pair = pair_of($k)", "pair >= pair_of(1)"])
        .sorted(&["pair"], "pair"),
    index("gin_tags", "USING gin (tags)", &["tags"], &["tags @> ARRAY[$k]", "tags && '{100, 102}'"]),
    index("gin_documents", "USING gin (doc)", &["doc"], &["doc @> jsonb_set('{}', '{k}', ($k / 2)::text::jsonb)"]),
    index("gin_words", "USING gin (words)", &["words"],
        &["words @@ ($k / 2)::text::tsquery", "words @@ !!($k / 2)::text::tsquery"]),
    index("gin_marks", "USING gin (marks)", &["marks"], ON_MARKS),
    index("gin_without_list", "USING gin (marks) WITH (fastupdate = off)", &["marks"], ON_MARKS),
    index("gin_members", "USING gin (members contrib.gin__int_ops)", &["members"], &[
        "members OPERATOR(contrib.@@) '20 & !$k'", "members OPERATOR(contrib.@@) '!$k'",
        "members OPERATOR(contrib.@@) '$k | !(1 | 2)'", "members OPERATOR(contrib.<@) '{1, $k, 20, 21, 22, 23}'"]),
    index("gin_fields", "USING gin (fields)", &["fields"], &[
        "fields ? 'f$k'", "fields ?& '{k, f$k}'", "fields @> '{\"k\": $k}'", "fields @> '{}'", "fields @@ '$.k != $k'"]),
    index("gin_paths", "USING gin (fields jsonb_path_ops) WITH (gin_pending_list_limit = 64)", &["fields"], &[
        "fields @> '{\"f$k\": true}'", "fields @> '{\"list\": [$k]}'", "fields @> '{}'", "fields @? '$.k ? (@ == $k)'"]),
    index("gin_lexemes", "USING gin (lexemes)", &["lexemes"], &[
        "lexemes @@ 'a & !w$k'::tsquery", "lexemes @@ '!w$k'::tsquery", "lexemes @@ 'w$k:*'::tsquery",
        "lexemes @@ '!w1:* | w$k:A'::tsquery", "lexemes @@ 'w$k <-> w1'::tsquery"]),
    index("gin_trigrams", "USING gin (prose contrib.gin_trgm_ops)", &["prose"], &[
        "prose LIKE '%word$k%'", "prose ~ 'd[1$k]$'", "prose ILIKE '%D%'", "prose OPERATOR(contrib.%>) 'word$k'"]),
    index("gin_pairs", "USING gin (pairs)", &["pairs"], &[
        "pairs OPERATOR(contrib.?) 'f$k'", "pairs OPERATOR(contrib.@>) 'k=>$k'", "pairs OPERATOR(contrib.@>) ''"]),
    index("gin_two_columns", "USING gin (lexemes, marks)", &["lexemes", "marks"], &[
        "lexemes @@ '!w$k'::tsquery AND marks && '{1, 2}'", "lexemes @@ 'w$k'::tsquery", "marks @> ARRAY[$k]", "marks @> '{}'"]),
    index("gin_partial", "USING gin (lexemes) WHERE state <> 'done'", &["lexemes", "state"], &[
        "state <> 'done' AND lexemes @@ 'w$k'::tsquery", "state <> 'done' AND lexemes @@ '!w$k'::tsquery", "state <> 'done'"]),
    index(UNKNOWN_TERMS, "USING gin (amounts)", &["amounts"], &["amounts @> ARRAY[$k.0]"]).taking(Path::Ordinary),
    index("gist_ranges", "USING gist (slot)", &["slot"], &["slot && int4range($k, $k + 3)"]).taking(Path::Ordinary),
    index("radix_tree", "USING spgist (txt)", &["txt"], &["txt = txt_of($k)", "txt ^@ 'key'"]).taking(Path::Ordinary),
];

pub fn index_named(name: &str) -> &'static Index {
    INDEXES
        .iter()
        .find(|index| index.name == name)
        .expect("the name comes from INDEXES")
}

pub fn column_named(name: &str) -> &'static Column {
    COLUMNS
        .iter()
        .find(|column| column.name == name)
        .expect("the name comes from COLUMNS")
}

pub fn column_definitions() -> Vec<String> {
    COLUMNS
        .iter()
        .map(|column| format!("{} {}", column.name, column.sql_type))
        .collect()
}

/// Creates the table `samples`, whose row `k` has value `k` in each column.
pub fn samples() -> String {
    let values: Vec<String> = COLUMNS
        .iter()
        .map(|column| format!("{}_of(k)", column.name))
        .collect();
    format!(
        "CREATE TABLE samples (id int, {}) USING warm; ALTER TABLE samples {COLUMN_OPTIONS}; \
         INSERT INTO samples SELECT k, {} FROM generate_series(0, 7) k; \
         ALTER TABLE samples DROP pair, DROP pairs",
        column_definitions().join(", "),
        values.join(", ")
    )
}
