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
        let is_simulation = path.starts_with(src.join("broker/core/simulation"));
        if module != "bin" && module != "lib" && !is_simulation {
            sources.push(Source {
                module,
                code: code_of(&path),
                path,
            });
        }
    }
    sources
}

/// A row of a map in `docs/architecture.md`.
struct MapRow {
    modules: Vec<String>,
    job: String,
    /// Only the broker's map has this column.
    may_import: Vec<String>,
}

/// The modules that a table's cell names: `a` for `a/`, and `b` for `b.rs`.
fn modules_in(cell: &str) -> Vec<String> {
    let places = cell.split('`').skip(1).step_by(2);
    places
        .map(|place| place.trim_end_matches(".rs").trim_end_matches('/').to_owned())
        .collect()
}

fn map_of(dir: &str) -> Vec<MapRow> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let heading = format!("| Place in `{dir}` |");
    let table = page.lines().skip_while(|line| !line.starts_with(&heading));
    let rows = table.skip(2).take_while(|line| line.starts_with('|'));
    let parse = |row: &str| {
        let cells: Vec<_> = row.split('|').collect();
        MapRow {
            modules: modules_in(cells[1]),
            job: cells[2].to_owned(),
            may_import: modules_in(cells[3]),
        }
    };
    rows.map(parse).collect()
}

#[test]
fn imports_point_down_the_map() {
    let map = map_of("src/");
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
    let map = map_of("src/");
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
    let mut users = modules_that_name("FlushMode::");
    // The broker is a user of the store, and may ask what an acknowledgement means.
    users.remove("broker");
    assert_eq!(users, ["ack_policy", "config"].map(str::to_owned).into());
}

/// The modules of one directory, each with the sibling modules that it imports. `mod.rs` and `main.rs` are left out,
/// since a parent and its children may use each other.
fn sibling_imports(dir: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let is_crate_root = dir.join("lib.rs").exists() || dir.join("main.rs").exists();
    let mut imports = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["mod", "main", "lib", "bin", "simulation"].contains(&name.as_str()) {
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
            ".thread_name(\"",
            "thread_name:\"",
        ] {
            names.extend(
                code.split(call)
                    .skip(1)
                    .map(|rest| rest.split('"').next().unwrap().to_owned()),
            );
        }
    }
    assert!(names.len() >= 21, "only {names:?} were found");
    for name in names {
        assert!(
            page.contains(&format!("| `{name}` |")),
            "the thread {name} is not in the table"
        );
    }
}

/// A file of the broker.
struct BrokerSource {
    /// The file's path within `src/broker/`.
    path: String,
    code: String,
}

impl BrokerSource {
    /// The module of the broker's map that the file belongs to.
    fn place(&self) -> &str {
        self.path.split(['/', '.']).next().unwrap()
    }

    /// The names that the file takes from the broker's top module, by an absolute path or through `super`.
    fn imports(&self) -> BTreeSet<String> {
        let depth = self.path.trim_end_matches("/mod.rs").split('/').count();
        let mut names = names_after("broker::", &self.code);
        names.extend(names_after(&"super::".repeat(depth), &self.code));
        names
    }

    /// Whether the code has `name` as a whole identifier or path. The variant `BrokerError::Store` is not the type.
    fn names(&self, name: &str) -> bool {
        let code = self.code.replace("BrokerError::Store", "");
        let is_word_char = |c: char| c.is_alphanumeric() || c == '_';
        code.match_indices(name)
            .any(|(at, _)| !code[..at].ends_with(is_word_char) && !code[at + name.len()..].starts_with(is_word_char))
    }
}

fn broker() -> Vec<BrokerSource> {
    let dir = root().join("src/broker");
    let sources = library().into_iter().filter(|source| source.module == "broker");
    let relative = |source: Source| BrokerSource {
        path: source.path.strip_prefix(&dir).unwrap().display().to_string(),
        code: source.code,
    };
    sources.map(relative).collect()
}

/// The names that a module's `pub use` statements mention, and those of its own public modules and items.
fn exports_of(path: &str) -> BTreeSet<String> {
    let code = code_of(&root().join(path));
    let mut exports = BTreeSet::new();
    for item in code.split("\npub ").skip(1) {
        let (keyword, rest) = item.split_once(' ').unwrap();
        if keyword == "use" {
            let statement = rest.split(';').next().unwrap();
            let last_segments = statement.rsplit_once("::").unwrap().1;
            exports.extend(names_after("::", &format!("::{last_segments}")));
        } else {
            exports.extend(
                rest.split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
                    .map(str::to_owned),
            );
        }
    }
    exports
}

#[test]
fn the_brokers_imports_follow_its_map() {
    let map = map_of("src/broker/");
    let row_of = |place: &str| map.iter().find(|row| row.modules.iter().any(|module| module == place));
    let mut import_count = 0;
    for source in broker().iter().filter(|source| source.place() != "mod") {
        let row = row_of(source.place()).unwrap_or_else(|| panic!("{} is not on the map", source.path));
        for name in source.imports() {
            // A name that is not a place is an item of `mod.rs`.
            let place = if row_of(&name).is_some() { &name } else { "mod" };
            let is_allowed = place == source.place() || row.may_import.iter().any(|allowed| allowed == place);
            assert!(is_allowed, "{} imports {name}", source.path);
            import_count += 1;
        }
    }
    assert!(import_count > 80, "only {import_count} imports were found");
}

#[test]
fn the_brokers_core_knows_no_socket_protocol_thread_or_system_clock() {
    const SOCKETS: &[&str] = &[
        "TcpStream",
        "TcpListener",
        "UdpSocket",
        "ToSocketAddrs",
        "socket2",
        "hyper",
    ];
    const PROTOCOL: &[&str] = &["Frame", "Refusal", "response", "codes"];
    const THREADS: &[&str] = &["thread", "spawn", "spawn_thread", "spawn_blocking"];
    const CLOCKS: &[&str] = &["Instant", "SystemTime", "UNIX_EPOCH", "Timestamp::now", "Zoned::now"];
    let core: Vec<_> = broker().into_iter().filter(|source| source.place() == "core").collect();
    assert!(core.len() > 30);
    for source in core {
        for name in [SOCKETS, PROTOCOL, THREADS, CLOCKS].concat() {
            assert!(!source.names(name), "{} names {name}", source.path);
        }
        for name in names_after("tokio::", &source.code) {
            assert!(name == "sync" || name == "select", "{} uses tokio::{name}", source.path);
        }
    }
}

fn broker_files_that_name(name: &str) -> Vec<BrokerSource> {
    let files: Vec<_> = broker().into_iter().filter(|source| source.names(name)).collect();
    assert!(!files.is_empty(), "no file names {name}");
    files
}

#[test]
fn the_protocols_reach_the_store_only_through_the_core() {
    for source in broker_files_that_name("Store") {
        assert!(
            !["remoting", "grpc", "admin", "console"].contains(&source.place()),
            "{} names Store",
            source.path
        );
    }
}

#[test]
fn only_the_wiring_and_the_protocols_see_the_whole_core() {
    for source in broker_files_that_name("Core") {
        let is_allowed = source.path == "core/mod.rs"
            || ["mod", "server", "remoting", "grpc", "admin", "operations"].contains(&source.place());
        assert!(is_allowed, "{} names Core", source.path);
    }
}

/// A file that defines or implements a public item may name tokio only in a `let` statement, which no signature has.
#[test]
fn no_tokio_type_is_public() {
    let mut exports = exports_of("src/broker/mod.rs");
    assert!(
        ["preflight", "operations", "connection"]
            .iter()
            .all(|module| exports.remove(*module))
    );
    exports.extend(["Finding", "Verdict"].map(str::to_owned));
    assert!(exports.contains("Broker") && exports.contains("ping"), "{exports:?}");
    let sources = broker();
    for export in exports {
        let defines = |source: &&BrokerSource| {
            let keywords = [
                "pub struct",
                "pub enum",
                "pub trait",
                "pub type",
                "pub const",
                "pub fn",
                "impl",
                "for",
            ];
            keywords
                .iter()
                .any(|keyword| source.names(&format!("{keyword} {export}")))
        };
        let files: Vec<_> = sources.iter().filter(defines).collect();
        assert!(!files.is_empty(), "{export} was not found");
        for source in files {
            for line in source.code.lines().filter(|line| line.contains("tokio")) {
                assert!(
                    line.trim_start().starts_with("let "),
                    "{} has {export} and {line:?}",
                    source.path
                );
            }
        }
    }
}

/// `tests/broker_boundary.rs` has the compiler check the same of methods and fields.
#[test]
fn the_broker_imports_only_what_the_library_exports() {
    let exports = exports_of("src/lib.rs");
    assert!(exports.contains("Store") && !exports.contains("store"), "{exports:?}");
    for source in broker() {
        for name in names_after("crate::", &source.code) {
            assert!(exports.contains(&name), "{} imports {name}", source.path);
        }
    }
}
