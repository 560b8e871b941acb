//! Names for the leaves of a pytree, as JAX spells them.

use crate::signature::Tree;
use phlox_shape::{Result, ensure};

/// Each leaf repeats the keys above it, so a small file could describe huge names.
const MAX_BYTES: usize = 1 << 27;

fn children(tree: &Tree) -> Vec<(String, &Tree)> {
    match tree {
        Tree::Leaf | Tree::None => Vec::new(),
        Tree::Dict(entries) => entries.iter().map(|(key, child)| (format!("['{key}']"), child)).collect(),
        Tree::Tuple(children) | Tree::List(children) | Tree::Custom { children, .. } => {
            children.iter().enumerate().map(|(i, child)| (format!("[{i}]"), child)).collect()
        }
    }
}

#[derive(Default)]
struct Paths {
    found: Vec<String>,
    bytes: usize,
}

impl Paths {
    fn add(&mut self, tree: &Tree, path: String) -> Result<()> {
        self.bytes += path.len();
        ensure!(self.bytes <= MAX_BYTES, "the arrays' names exceed the limit of {MAX_BYTES} bytes");
        children(tree).into_iter().try_for_each(|(step, child)| self.add(child, path.clone() + &step))?;
        self.found.extend(matches!(tree, Tree::Leaf).then_some(path));
        Ok(())
    }
}

pub fn of_outputs(tree: &Tree) -> Result<Vec<String>> {
    let mut paths = Paths::default();
    paths.add(tree, "result".into()).map(|()| paths.found)
}

/// `given` has the module's name for each input, and is empty where it has none. The tree lacks the names of
/// positional arguments, so those come from a sibling that has one, and otherwise are `args[0]` and so on.
pub fn of_inputs(tree: &Tree, given: &[&str]) -> Result<Vec<String>> {
    let mut arguments = Vec::new();
    if let Tree::Tuple(both) = tree
        && let [positional, Tree::Dict(keywords)] = &both[..]
    {
        arguments.extend(children(positional).into_iter().map(|(step, tree)| (format!("args{step}"), tree)));
        arguments.extend(keywords.iter().map(|(key, tree)| (key.clone(), tree)));
    } else {
        arguments.push(("args".to_owned(), tree));
    }
    let (mut paths, mut names) = (Paths::default(), Vec::new());
    for (fallback, tree) in arguments {
        paths.add(tree, String::new())?;
        let leaves = std::mem::take(&mut paths.found);
        let own = given.get(names.len()..names.len() + leaves.len()).unwrap_or_default();
        let root = own
            .iter()
            .zip(&leaves)
            .find_map(|(name, path)| name.strip_suffix(path).filter(|it| !it.is_empty()));
        let root = root.unwrap_or(&fallback);
        paths.bytes += root.len() * leaves.len();
        ensure!(paths.bytes <= MAX_BYTES, "the arrays' names exceed the limit of {MAX_BYTES} bytes");
        let name = |(i, path): (usize, String)| match own.get(i) {
            Some(name) if !name.is_empty() => (*name).to_owned(),
            _ => format!("{root}{path}"),
        };
        names.extend(leaves.into_iter().enumerate().map(name));
    }
    ensure!(names.len() == given.len(), "its tree has {} leaves for {} arguments", names.len(), given.len());
    Ok(names)
}
