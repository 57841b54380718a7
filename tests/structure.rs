//! The library's imports follow the map in `docs/architecture.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn imports_point_down_the_map() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let rows = page
        .lines()
        .skip_while(|line| !line.starts_with("| `"))
        .take_while(|line| line.starts_with('|'));
    let mut row_of = BTreeMap::new();
    for (number, row) in rows.enumerate() {
        let places = row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        row_of.extend(places.map(|place| (place.trim_end_matches(".rs").trim_end_matches('/'), number)));
    }
    // What the map does not name is in its last row.
    let row = |module: &str| row_of.get(module).copied().unwrap_or(usize::MAX);
    let (src, mut imports) = (root.join("src"), 0);
    for path in sources(&src)
        .iter()
        .filter(|path| !path.starts_with(src.join("bin")) && !path.ends_with("lib.rs"))
    {
        let module = path
            .strip_prefix(&src)
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        let text = fs::read_to_string(path).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for rest in code.flat_map(|line| line.split("crate::").skip(1)) {
            let names = rest
                .strip_prefix('{')
                .map_or(vec![rest], |list| list.split(", ").collect());
            for name in names
                .iter()
                .filter_map(|name| name.split(|c: char| !c.is_alphanumeric() && c != '_').next())
            {
                assert!(
                    row(name) >= row(module),
                    "{} imports {name}, which is above it",
                    path.display()
                );
                imports += usize::from(row(name) > row(module));
            }
        }
    }
    assert!(imports > 200, "only {imports} imports were found");
}
