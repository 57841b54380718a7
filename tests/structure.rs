//! The code has the structure that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

/// A file's code without its comments and its unit tests.
fn code_of(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    text.lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// The names that follow `prefix` in paths: `a` for `crate::a::b`, and `a` and `c` for `crate::{a::b, c}`.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let first_name = |path: &str| {
        path.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect()
    };
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        match rest.strip_prefix('{') {
            Some(list) => names.extend(list.split(';').next().unwrap().split(',').map(first_name)),
            None => _ = names.insert(first_name(rest)),
        }
    }
    names.remove("");
    names
}

/// A file of the library.
struct Source {
    path: PathBuf,
    /// The top-level module that it belongs to.
    module: String,
    code: String,
}

fn library() -> Vec<Source> {
    let src = root().join("src");
    let mut sources = Vec::new();
    for path in rust_files(&src) {
        let top = path
            .strip_prefix(&src)
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap();
        let module = top.trim_end_matches(".rs").to_owned();
        if module != "bin" && module != "lib" {
            sources.push(Source {
                module,
                code: code_of(&path),
                path,
            });
        }
    }
    sources
}

/// A row of the map in `docs/architecture.md`.
struct MapRow {
    modules: Vec<String>,
    job: String,
}

fn map() -> Vec<MapRow> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let rows = page
        .lines()
        .skip_while(|line| !line.starts_with("| `"))
        .take_while(|line| line.starts_with('|'));
    let parse = |row: &str| {
        let cells: Vec<_> = row.split('|').collect();
        let places = cells[1].split('`').skip(1).step_by(2);
        let modules = places
            .map(|place| place.trim_end_matches(".rs").trim_end_matches('/').to_owned())
            .collect();
        MapRow {
            modules,
            job: cells[2].to_owned(),
        }
    };
    rows.map(parse).collect()
}

#[test]
fn imports_point_down_the_map() {
    let map = map();
    // What the map does not name is in its last row.
    let row_of = |module: &String| {
        map.iter()
            .position(|row| row.modules.contains(module))
            .unwrap_or(usize::MAX)
    };
    let mut downward_imports = 0;
    for Source { path, module, code } in library() {
        for imported in names_after("crate::", &code) {
            assert!(
                row_of(&imported) >= row_of(&module),
                "{} imports {imported}, which is above it",
                path.display()
            );
            downward_imports += usize::from(row_of(&imported) > row_of(&module));
        }
    }
    assert!(downward_imports > 200, "only {downward_imports} imports were found");
}

#[test]
fn the_kinds_of_file_do_not_know_each_other() {
    let map = map();
    let kinds = &map
        .iter()
        .find(|row| row.job.contains("One kind of file each"))
        .unwrap()
        .modules;
    let mut checked = BTreeSet::new();
    for Source { path, module, code } in library().into_iter().filter(|source| kinds.contains(&source.module)) {
        for imported in names_after("crate::", &code) {
            assert!(
                imported == module || !kinds.contains(&imported),
                "{} imports {imported}",
                path.display()
            );
        }
        checked.insert(module);
    }
    assert!(
        kinds.len() >= 6 && checked.len() == kinds.len(),
        "checked {checked:?} of {kinds:?}"
    );
}

fn modules_that_name(word: &str) -> BTreeSet<String> {
    library()
        .into_iter()
        .filter(|source| source.code.contains(word))
        .map(|source| source.module)
        .collect()
}

#[test]
fn only_the_wiring_and_the_whole_store_tools_see_the_whole_state() {
    let allowed = ["backup", "inspect", "maintenance", "recovery", "store"]
        .map(str::to_owned)
        .into();
    let users = modules_that_name("StoreState");
    assert!(users.contains("recovery") && users.is_subset(&allowed), "{users:?}");
}

#[test]
fn only_the_ack_policy_decides_by_the_flush_mode() {
    assert_eq!(
        modules_that_name("FlushMode::"),
        ["ack_policy", "config"].map(str::to_owned).into()
    );
}

/// The modules of one directory, each with the sibling modules that it imports. `mod.rs` and `main.rs` are left out,
/// since a parent and its children may use each other.
fn sibling_imports(dir: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let is_crate_root = dir.join("lib.rs").exists() || dir.join("main.rs").exists();
    let mut imports = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["mod", "main", "lib", "bin"].contains(&name.as_str()) {
            continue;
        }
        let imported: &mut BTreeSet<String> = imports.entry(name.clone()).or_default();
        for file in rust_files(&path) {
            let code = code_of(&file);
            if is_crate_root {
                imported.extend(names_after("crate::", &code));
            } else {
                imported.extend(names_after(&format!("{}::", dir.file_name().unwrap().display()), &code));
            }
            if file == path || file == path.join("mod.rs") {
                imported.extend(names_after("super::", &code));
            }
        }
        imported.remove(&name);
    }
    imports
}

/// The modules that are on an import circle, or lead to one.
fn circling(mut imports: BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    loop {
        let is_leaf = |imported: &BTreeSet<String>| imported.iter().all(|name| !imports.contains_key(name));
        match imports.iter().find(|(_, imported)| is_leaf(imported)) {
            Some((leaf, _)) => _ = imports.remove(&leaf.clone()),
            None => return imports.into_keys().collect(),
        }
    }
}

#[test]
fn no_sibling_files_import_each_other_in_a_circle() {
    let files = library()
        .into_iter()
        .map(|source| source.path)
        .chain(rust_files(&root().join("benches/compare")));
    let dirs: BTreeSet<PathBuf> = files.map(|path| path.parent().unwrap().to_owned()).collect();
    assert!(dirs.len() > 20);
    let circles: Vec<_> = dirs.iter().map(|dir| (dir, circling(sibling_imports(dir)))).collect();
    let circles: Vec<_> = circles.into_iter().filter(|(_, modules)| !modules.is_empty()).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn the_circle_check_finds_a_circle() {
    let edge = |from: &str, code| (from.to_owned(), names_after("super::", code));
    let imports = [
        edge("a", "use super::{c::C, b};"),
        edge("b", "use super::a::A;"),
        edge("c", "use super::Parent;"),
    ];
    assert_eq!(circling(imports.into()), ["a", "b"]);
}

#[test]
fn the_table_of_threads_is_complete() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let mut names = BTreeSet::new();
    for source in library() {
        let code: String = source.code.split_whitespace().collect();
        for call in [
            "spawn(\"",
            "spawn_infallible(\"",
            "spawn_thread(\"",
            "spawn_for_futures(\"",
            "THREAD:&str=\"",
            ".name(\"",
        ] {
            names.extend(
                code.split(call)
                    .skip(1)
                    .map(|rest| rest.split('"').next().unwrap().to_owned()),
            );
        }
    }
    assert!(names.len() >= 14, "only {names:?} were found");
    for name in names {
        assert!(
            page.contains(&format!("| `{name}` |")),
            "the thread {name} is not in the table"
        );
    }
}
