//! Turns composed expressions into indexes, and sorts those by how they behave on sample rows.
//!
//! Few of the server's functions follow a setting or fail on some values, and few are let onto the
//! cheap path. Drawing a class first, and then an index, brings those few into most cases.

use std::collections::BTreeMap;

use proptest::test_runner::TestRunner;

use crate::catalog::{self, Constraint, INPUTS, Index, Origin, Path, Sorted};
use crate::expressions::{self, Term, one_of};
use crate::server::{Checked, Connection, Transcript};
use crate::settings::{OF_OUTPUT, SETTINGS, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Behaviour {
    Steady,
    FollowsSettings,
    /// It fails on some values, which the index's predicate keeps out.
    FailsOutsidePredicate,
    /// It fails on some values, which must leave the table before the index can be built.
    Fails,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub behaviour: Behaviour,
    /// What `warm_indexes` says.
    pub is_cheap: bool,
}

pub type Classes = BTreeMap<Class, Vec<&'static Index>>;

/// Where an expression stands in its index.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Key,
    Hashed,
    /// In a partial unique index that no row violates.
    Unique,
    Predicate,
}

/// The values of a column on which an expression does not fail.
struct Guard {
    condition: String,
    repair: String,
}

const SAMPLES: &str = "
    CREATE FUNCTION spelling(value record) RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN md5(value::text); END';
    CREATE FUNCTION passing(expression text) RETURNS SETOF int LANGUAGE plpgsql AS $$BEGIN
        FOR k IN 1..7 LOOP
            BEGIN
                EXECUTE format('SELECT %s FROM samples WHERE id = %s', expression, k);
                RETURN NEXT k;
            EXCEPTION WHEN OTHERS THEN
            END;
        END LOOP;
    END$$";

struct Survey {
    plain: Connection,
    odd: Vec<Connection>,
    classes: Classes,
    count: usize,
}

pub fn survey(runner: &mut TestRunner, depth: u32) -> Checked<Classes> {
    let open = |name| Connection::open(name, &Transcript::default());
    let mut plain = open("plain")?;
    plain.read(&format!(
        "CALL restore_marks(); {}; {SAMPLES}",
        catalog::samples()
    ))?;
    for name in OF_OUTPUT {
        plain.read(&format!("ALTER FUNCTION spelling SET {name} FROM CURRENT"))?;
    }
    let mut odd = Vec::new();
    for variant in 0..2 {
        odd.push(open("odd")?);
        odd[variant].read(&Settings::choose(SETTINGS, variant).for_session())?;
    }
    let terms = expressions::compose(&mut plain, runner, INPUTS, depth)?;
    let mut survey = Survey {
        plain,
        odd,
        classes: Classes::new(),
        count: 0,
    };
    for term in terms {
        let shapes = match term.sql_type.as_str() {
            "boolean" => [
                Shape::Predicate,
                Shape::Predicate,
                Shape::Predicate,
                Shape::Key,
            ],
            _ => [Shape::Key, Shape::Key, Shape::Hashed, Shape::Unique],
        };
        survey.examine(term, *one_of(runner, &shapes).expect("there are shapes"))?;
    }
    Ok(survey.classes)
}

impl Survey {
    fn examine(&mut self, term: Term, shape: Shape) -> Checked {
        let varies = format!(
            "SELECT count(DISTINCT ROW({})::text) > 1 FROM samples WHERE id > 0",
            term.sql
        );
        let guard = match self.plain.send(&varies)? {
            Ok(varies) if varies == ["t"] => None,
            // Class 42: the server could not resolve it.
            Err(refusal) if !refusal.sqlstate.starts_with("42") => match self.guard(&term)? {
                None => return Ok(()),
                guard => guard,
            },
            _ => return Ok(()),
        };
        let within = guard.as_ref().map_or("true", |guard| &guard.condition);
        let Some((term, shape, is_cheap)) = self.fit(term, shape, guard.as_ref())? else {
            return Ok(());
        };

        let results = format!(
            "SELECT spelling(ROW(array_agg(ROW({}) ORDER BY id))) FROM samples WHERE {within}",
            term.sql
        );
        // A guard also admits the values that only equal its own, as `-0` does `0`.
        let Ok(usual) = self.plain.send(&results)? else {
            return Ok(());
        };
        let mut is_steady = true;
        for connection in &mut self.odd {
            match connection.send(&results)? {
                Ok(results) => is_steady &= results == usual,
                Err(_) => return Ok(()),
            }
        }
        let behaviours: &[Behaviour] = match (&guard, is_steady) {
            (_, false) => &[Behaviour::FollowsSettings],
            (None, _) => &[Behaviour::Steady],
            (Some(_), _) => &[Behaviour::FailsOutsidePredicate, Behaviour::Fails],
        };
        for &behaviour in behaviours {
            self.count += 1;
            let name = format!("drawn_{}", self.count);
            let index = index(name, &term, shape, guard.as_ref(), behaviour);
            let class = Class {
                behaviour,
                is_cheap,
            };
            self.classes
                .entry(class)
                .or_default()
                .push(Box::leak(Box::new(index)));
        }
        Ok(())
    }

    /// For a term of one column, if some values pass and can be written down briefly.
    fn guard(&mut self, term: &Term) -> Checked<Option<Guard>> {
        let [column] = Vec::from_iter(&term.columns)[..] else {
            return Ok(None);
        };
        let rows = self.plain.read(&format!(
            "SELECT min(id), string_agg(quote_literal({column}::text), ', ' ORDER BY id) FROM samples \
             WHERE id IN (SELECT passing($term${}$term$)) HAVING count(*) > 1",
            term.sql
        ))?;
        let passing = rows.first().and_then(|row| row.split_once('|'));
        Ok(passing
            .filter(|(_, values)| values.is_ascii() && values.len() < 300)
            .map(|(k, values)| Guard {
                condition: format!("{column} IN ({values})"),
                repair: format!(
                    "UPDATE $twin.t SET version = version + 1, {column} = {column}_of({k}) \
                     WHERE {column} NOT IN ({values})"
                ),
            }))
    }

    /// Finds an index that the server builds, if need be on the term's text, and whether it is cheap.
    fn fit(
        &mut self,
        term: Term,
        shape: Shape,
        guard: Option<&Guard>,
    ) -> Checked<Option<(Term, Shape, bool)>> {
        const NO_OPERATOR_CLASS: [&str; 2] = ["42704", "42P16"];
        let as_text = Term {
            sql: format!("{}::text", term.sql),
            ..term.clone()
        };
        for term in [term, as_text] {
            let outcome = self.plain.send(&format!(
                "BEGIN; CREATE {} INDEX ON samples {}; SELECT is_cheap FROM warm_indexes('samples'); ROLLBACK",
                if shape == Shape::Unique { "UNIQUE" } else { "" },
                definition(&term, shape, guard).0,
            ))?;
            match outcome {
                Ok(is_cheap) => return Ok(Some((term, shape, is_cheap == ["t"]))),
                Err(refusal) => {
                    self.plain.read("ROLLBACK")?;
                    if !NO_OPERATOR_CLASS.contains(&refusal.sqlstate.as_str()) {
                        break;
                    }
                }
            }
        }
        Ok(None)
    }
}

/// What follows the table's name, and the predicate alone.
fn definition(term: &Term, shape: Shape, guard: Option<&Guard>) -> (String, String) {
    let sql = &term.sql;
    let (keys, own) = match shape {
        Shape::Key => (format!("(({sql}))"), None),
        Shape::Hashed => (format!("USING hash (({sql}))"), None),
        Shape::Unique => (format!("(({sql}), id)"), Some("state <> 'done'")),
        Shape::Predicate => ("(b)".into(), Some(sql.as_str())),
    };
    let conditions: Vec<&str> = guard
        .map(|guard| guard.condition.as_str())
        .into_iter()
        .chain(own)
        .collect();
    match conditions.join(" AND ") {
        none if none.is_empty() => (keys, "true".into()),
        predicate => (format!("{keys} WHERE {predicate}"), predicate),
    }
}

fn index(
    name: String,
    term: &Term,
    shape: Shape,
    guard: Option<&Guard>,
    behaviour: Behaviour,
) -> Index {
    let (definition, predicate) =
        definition(term, shape, guard.filter(|_| behaviour != Behaviour::Fails));
    let key = match shape {
        Shape::Predicate => "b".into(),
        _ => format!("({})", term.sql),
    };
    let mut columns = term.columns.clone();
    match shape {
        Shape::Unique => columns.extend(["state"]),
        Shape::Predicate => columns.extend(["b"]),
        _ => {}
    }
    // `OFFSET` keeps the planner from running the expression on a value outside the guard.
    let row: Vec<String> = columns
        .iter()
        .map(|name| format!("{name}_of($k) AS {name}"))
        .collect();
    let value = format!(
        "(SELECT {key} FROM (SELECT {} OFFSET 0) sample WHERE {})",
        row.join(", "),
        guard.map_or("true", |guard| &guard.condition),
    );
    let mut tests = vec![format!("= {value}")];
    if shape != Shape::Hashed {
        tests.extend([format!(">= {value}"), "IS NOT NULL".into()]);
    }
    let probes = tests
        .iter()
        .map(|test| &*format!("{predicate} AND {key} {test}").leak());
    Index {
        name: name.leak(),
        definition: definition.leak(),
        constraint: if shape == Shape::Unique {
            Constraint::Unique
        } else {
            Constraint::None
        },
        columns: Vec::from_iter(columns).leak(),
        probes: Vec::from_iter(probes).leak(),
        sorted: (shape != Shape::Hashed).then(|| Sorted {
            order: vec![&*key.leak()].leak(),
            covers: "id, version",
        }),
        path: Path::Written,
        origin: Origin::Drawn {
            repair: guard
                .filter(|_| behaviour == Behaviour::Fails)
                .map(|guard| &*guard.repair.clone().leak()),
        },
    }
}
