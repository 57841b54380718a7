//! Checking whether a path that a user gave lies inside a store's directory.

use std::path::{Component, Path, PathBuf};

/// Whether `target` is `dir` or lies below it, once symbolic links are followed. Neither needs to exist.
pub fn is_inside(target: &Path, dir: &Path) -> bool {
    let target = resolve(target);
    let dir = resolve(dir);
    // A `..` that is left in the part that does not exist could lead out of `dir`.
    let has_parent_component = target.components().any(|component| component == Component::ParentDir);
    target.starts_with(dir) && !has_parent_component
}

/// Makes `path` absolute, and follows the symbolic links in the part of it that exists.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for ancestor in path.ancestors() {
        if let Ok(canonical) = ancestor.canonicalize()
            && let Ok(remainder) = path.strip_prefix(ancestor)
        {
            return canonical.join(remainder);
        }
    }
    path
}
