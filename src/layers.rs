//! Tests that the source keeps the layout that `docs/design/source.md` describes.

use std::path::{Path, PathBuf};

/// Each may import those before it.
const LAYERS: [&str; 12] = [
    "testing",
    "pg",
    "settings",
    "stats",
    "signals",
    "catalog",
    "untrusted",
    "index",
    "kinds",
    "ops",
    "am",
    "admin",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Each source file of a layer that contains `text`.
fn files_with(layer: &str, text: &str) -> Vec<PathBuf> {
    let all = sources(
        &Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("src")
            .join(layer),
    );
    let has_text = |file: &PathBuf| std::fs::read_to_string(file).unwrap().contains(text);
    all.into_iter().filter(has_text).collect()
}

/// The layers that `text` names, alone or in a list in braces.
fn layers_in(text: &str) -> Vec<&str> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let named = text
        .split("crate::")
        .skip(1)
        .flat_map(|path| match path.strip_prefix('{') {
            Some(list) => list[..list.find(';').unwrap()].split(',').collect(),
            None => vec![path],
        });
    let names = named.filter_map(|path| path.trim().split(|it| !is_in_name(it)).next());
    names.filter(|name| LAYERS.contains(name)).collect()
}

#[test]
fn no_import_points_upward() {
    assert_eq!(
        layers_in("use crate::{pg, ops::x};\ncrate::am::y"),
        ["pg", "ops", "am"]
    );
    for (at, layer) in LAYERS.iter().enumerate() {
        for file in files_with(layer, "crate::") {
            let text = std::fs::read_to_string(&file).unwrap();
            let is_above = |name: &&str| LAYERS[at + 1..].contains(name);
            assert_eq!(
                layers_in(&text).into_iter().find(is_above),
                None,
                "{file:?}"
            );
        }
    }
}

#[test]
fn only_one_function_asks_whether_an_error_is_unwinding() {
    let askers = LAYERS
        .iter()
        .flat_map(|layer| files_with(layer, "panicking"));
    assert!(matches!(&Vec::from_iter(askers)[..], [only] if only.ends_with("pg/mod.rs")));
}

#[test]
fn a_kind_of_index_is_named_only_in_its_folder() {
    assert!(!files_with("kinds", "BTREE_AM_OID").is_empty());
    for layer in LAYERS.iter().filter(|&&layer| layer != "kinds") {
        for name in [
            "BTREE_AM_OID",
            "HASH_AM_OID",
            "BRIN_AM_OID",
            "GIN_AM_OID",
            "GIST_AM_OID",
            "kinds::gin",
            "kinds::gist",
            "kinds::btree",
            "kinds::hash",
            "kinds::brin",
        ] {
            assert_eq!(files_with(layer, name), [] as [PathBuf; 0], "{name}");
        }
    }
}
