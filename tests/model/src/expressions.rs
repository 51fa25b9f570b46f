//! Composes expressions over the table's columns, from the functions, operators and casts that the
//! server has. It matches types and nothing more: the survey finds out which of them can be indexed.

use std::collections::{BTreeMap, BTreeSet};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::server::{Checked, Connection};

/// Templates, and the types that they take and give.
///
/// A stable function in SQL counts, as the server judges its inlined body: `text || anynonarray` is
/// one. Five functions are left out because a large argument makes them run for minutes. So are
/// three-way comparisons, some of which return what `memcmp` does: its size varies with the addresses.
const SIGNATURES: &str = "
    WITH callable AS (
        SELECT oid, proname, pronargs, prorettype, proargtypes::oid[] AS takes FROM pg_proc
        WHERE pronamespace = 'pg_catalog'::regnamespace AND prokind = 'f' AND NOT proretset AND pronargs > 0
          AND (provolatile = 'i' OR provolatile = 's' AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql'))
          AND proname NOT IN ('repeat', 'lpad', 'rpad', 'factorial', 'array_fill') AND proname !~ 'cmp|compare'
    ), signature (takes, gives, template) AS (
        SELECT takes, prorettype, format('%I(%s)', proname, array_to_string(array_fill('{}'::text, ARRAY[pronargs::int]), ', '))
        FROM callable WHERE oid NOT IN (SELECT oprcode FROM pg_operator UNION SELECT castfunc FROM pg_cast)
        UNION
        SELECT takes, prorettype, format('(%s%s {})', CASE WHEN oprkind = 'b' THEN '{} ' END, oprname)
        FROM callable JOIN pg_operator ON oprcode = callable.oid
        UNION
        SELECT ARRAY[castsource], casttarget, format('{}::%s', format_type(casttarget, -1))
        FROM pg_cast WHERE castfunc = 0 OR castfunc IN (SELECT oid FROM callable)
        UNION
        SELECT ARRAY['text'::regtype::oid], atttypid, format('{}::%s', format_type(atttypid, -1))
        FROM pg_attribute WHERE attrelid = 'samples'::regclass AND attnum > 0
    )
    SELECT array_to_string(takes::regtype[], ','), gives::regtype, template FROM signature ORDER BY 3, 1";

/// Syntax that no catalog lists, in the same form.
const FORMS: &[&str] = &[
    "anyelement|text|{}::text",
    "anyelement|boolean|({} IS NULL)",
    "anyelement|anyarray|(ARRAY[{}])",
    "anyelement,anyelement|anyelement|coalesce({}, {})",
    "anyelement,anyelement|anyelement|nullif({}, {})",
    "anyelement,anyelement|anyelement|greatest({}, {})",
    "boolean,anyelement|anyelement|(CASE WHEN {} THEN {} END)",
    "boolean,boolean|boolean|({} OR NOT {})",
    "timestamp with time zone|timestamp without time zone|({} AT TIME ZONE 'UTC')",
    "timestamp without time zone|timestamp with time zone|({} AT TIME ZONE 'UTC')",
    "timestamp with time zone|timestamp without time zone|({} AT TIME ZONE 'IST')",
];

const LITERALS: &[(&str, &[&str])] = &[
    ("text", &["UTC", "day", "k", ",", "hex"]),
    ("text[]", &["{k}"]),
    ("integer", &["2", "3"]),
    ("numeric", &["2.5"]),
    ("double precision", &["1.5"]),
    ("boolean", &["true"]),
    ("interval", &["1 month"]),
    ("regconfig", &["english"]),
    ("jsonpath", &["$.k", "strict $.n", "$.t.time_tz()"]),
];

#[derive(Clone)]
pub struct Term {
    pub sql: String,
    pub sql_type: String,
    /// Empty for a literal.
    pub columns: BTreeSet<&'static str>,
}

struct Signature {
    takes: Vec<String>,
    gives: String,
    template: String,
}

impl Signature {
    fn parse(row: &str) -> Self {
        let mut fields = row.splitn(3, '|');
        let mut field = || fields.next().expect("a signature has three fields");
        Signature {
            takes: field().split(',').map(String::from).collect(),
            gives: field().into(),
            template: field().into(),
        }
    }

    fn apply(&self, arguments: &[&Term], gives: &str) -> Term {
        let mut pieces = self.template.split("{}");
        let mut sql = String::new();
        for (argument, before) in arguments.iter().zip(&mut pieces) {
            sql.extend([before, &argument.sql]);
        }
        sql.extend(pieces);
        Term {
            sql,
            sql_type: gives.into(),
            columns: arguments
                .iter()
                .flat_map(|term| term.columns.clone())
                .collect(),
        }
    }
}

fn is_polymorphic(parameter: &str) -> bool {
    parameter.trim_start_matches('"').starts_with("any")
}

fn accepts(parameter: &str, sql_type: &str) -> bool {
    let is_array = sql_type.ends_with("[]");
    match parameter {
        "anyarray" | "anycompatiblearray" => is_array,
        "anyrange" => sql_type.ends_with("range") && !sql_type.ends_with("multirange"),
        "anymultirange" => sql_type.ends_with("multirange"),
        "anyenum" => false,
        _ => is_polymorphic(parameter) || parameter == sql_type,
    }
}

/// Terms by their type.
type Terms = BTreeMap<String, Vec<Term>>;

fn by_type(terms: impl IntoIterator<Item = Term>) -> Terms {
    let mut typed = Terms::new();
    for term in terms {
        typed.entry(term.sql_type.clone()).or_default().push(term);
    }
    typed
}

pub fn one_of<'a, T>(runner: &mut TestRunner, items: &'a [T]) -> Option<&'a T> {
    let drawn = (0..items.len().max(1)).new_tree(runner);
    items.get(drawn.expect("a range rejects nothing").current())
}

struct Composer<'a> {
    runner: &'a mut TestRunner,
    columns: Terms,
    literals: Terms,
    /// What the generations so far have made.
    nested: Terms,
}

impl Composer<'_> {
    /// Calls `signature` with `lead` at `position`. The other arguments are as simple as can be.
    fn call(&mut self, signature: &Signature, position: usize, lead: &Term) -> Option<Term> {
        let resolve = |name: &'_ str| {
            let is_leads = name == signature.takes[position]
                || is_polymorphic(name) && accepts(name, &lead.sql_type);
            if is_leads {
                lead.sql_type.clone()
            } else {
                name.to_owned()
            }
        };
        let mut arguments = Vec::new();
        for (at, parameter) in signature.takes.iter().enumerate() {
            let sql_type = resolve(parameter);
            let mut sources = Vec::from_iter(self.columns.get(&sql_type));
            sources.extend(self.literals.get(&sql_type));
            if sources.is_empty() {
                sources.extend(self.nested.get(&sql_type));
            }
            arguments.push(if at == position {
                lead
            } else {
                let source = one_of(self.runner, &sources)?;
                one_of(self.runner, source)?
            });
        }
        Some(signature.apply(&arguments, &resolve(&signature.gives)))
    }

    /// Calls of `signature` on `leads`: one, or one for each type if it is polymorphic.
    fn calls(&mut self, signature: &Signature, leads: &Terms) -> Vec<Term> {
        let takes = &signature.takes;
        let fitting: Vec<usize> = (0..takes.len())
            .filter(|&at| leads.keys().any(|sql_type| accepts(&takes[at], sql_type)))
            .collect();
        let polymorphic = fitting.iter().find(|&&at| is_polymorphic(&takes[at]));
        let Some(&position) = polymorphic.or_else(|| one_of(self.runner, &fitting)) else {
            return Vec::new();
        };
        leads
            .iter()
            .filter(|(sql_type, _)| accepts(&takes[position], sql_type))
            .filter_map(|(_, terms)| {
                let lead = one_of(self.runner, terms)?;
                self.call(signature, position, lead)
            })
            .collect()
    }
}

/// Every signature applied to `columns`, which the table `samples` has. Then, `depth - 1` times,
/// every signature applied to one earlier result.
pub fn compose(
    connection: &mut Connection,
    runner: &mut TestRunner,
    columns: &[&'static str],
    depth: u32,
) -> Checked<Vec<Term>> {
    let rows = connection.read(SIGNATURES)?;
    let rows = rows.iter().map(String::as_str).chain(FORMS.iter().copied());
    let signatures: Vec<Signature> = rows.map(Signature::parse).collect();
    let mut typed = Vec::new();
    for &name in columns {
        let mut sql_type =
            connection.read(&format!("SELECT pg_typeof({name}) FROM samples LIMIT 1"))?;
        typed.push(Term {
            sql: name.into(),
            sql_type: sql_type.remove(0),
            columns: [name].into(),
        });
    }
    let literals = LITERALS.iter().flat_map(|(sql_type, values)| {
        values.iter().map(move |value| Term {
            sql: format!("'{value}'::{sql_type}"),
            sql_type: sql_type.to_string(),
            columns: BTreeSet::new(),
        })
    });
    let mut composer = Composer {
        runner,
        columns: by_type(typed),
        literals: by_type(literals),
        nested: Terms::new(),
    };

    let columns = composer.columns.clone();
    let mut terms: Vec<Term> = signatures
        .iter()
        .flat_map(|signature| composer.calls(signature, &columns))
        .collect();
    for _ in 1..depth {
        let known = terms.iter().filter(|term| !is_polymorphic(&term.sql_type));
        let leads = by_type(known.cloned());
        composer.nested = leads.clone();
        for signature in &signatures {
            let calls = composer.calls(signature, &leads);
            terms.extend(one_of(composer.runner, &calls).cloned());
        }
    }
    Ok(terms)
}
