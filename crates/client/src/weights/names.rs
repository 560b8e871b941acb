//! Matches the names in a file to a program's parameters.

use super::quoted;
use crate::stablehlo::Signature;
use phlox_hlo::Module;
use phlox_shape::{Error, ErrorKind, Result, Shape, ensure};
use std::collections::{HashMap, HashSet};

/// What each leaf of a program's parameters is called: the name to show, then another that it may have.
#[derive(Debug)]
pub struct ParameterNames(Vec<[String; 2]>);

/// The steps of `a['b'][0]`, `a.b.0` or `a/b/0`. XLA's dumps put backslashes before the quotes.
fn steps(name: &str) -> Vec<&str> {
    name.split(['[', ']', '\'', '"', '\\', '.', '/']).filter(|step| !step.is_empty()).collect()
}

/// The steps, cut at underscores too, which is what HLO makes of brackets and quotes.
fn words(name: &str) -> Vec<&str> {
    steps(name).into_iter().flat_map(|step| step.split('_')).filter(|word| !word.is_empty()).collect()
}

/// A path, the path within its argument, and the path within the key under which Flax keeps the weights.
fn tails(whole: Vec<&str>) -> [Vec<&str>; 3] {
    let root = if matches!(whole[..], ["args", next, ..] if is_number(next)) { 2 } else { 1 };
    let within = whole.get(root..).unwrap_or_default().to_vec();
    let inner = within.strip_prefix(&["params"]).unwrap_or_default().to_vec();
    [whole, within, inner]
}

fn is_number(step: &str) -> bool {
    step.bytes().all(|byte| byte.is_ascii_digit())
}

/// The paths that a key may have to match a name, the closest first. An empty one matches nothing.
fn paths(name: &str) -> Vec<Vec<&str>> {
    // HLO makes `w` unique as `w.3`, which is no path to a `3`.
    let stem = name.rsplit_once('.').filter(|(_, end)| is_number(end)).map(|(stem, _)| stem);
    let (mut own, bare) = (tails(steps(name)), stem.unwrap_or(name));
    if stem.is_some() && own[1].len() == 1 {
        own[1].clear();
    }
    let had_brackets = !bare.contains('[') && (bare.ends_with('_') || bare.contains("_."));
    [own, tails(steps(stem.unwrap_or_default())), tails(words(if had_brackets { bare } else { "" }))].concat()
}

/// How many of those paths are made of [`steps`], and how many there are with those made of [`words`].
const PATHS: (usize, usize) = (6, 9);

impl ParameterNames {
    /// The leaves of a tuple share its name, so they are numbered.
    fn new(mut names: Vec<[String; 2]>) -> Self {
        for run in names.chunk_by_mut(|a, b| a == b).filter(|run| run.len() > 1) {
            for (i, names) in run.iter_mut().enumerate() {
                names.iter_mut().filter(|name| !name.is_empty()).for_each(|name| *name += &format!("[{i}]"));
            }
        }
        Self(names)
    }

    /// Those of the entry's leaves, with or without the tokens.
    pub fn of_module(module: &Module, tokens: bool) -> Self {
        let (entry, mut names) = (module.entry(), Vec::new());
        for parameter in entry.parameters().into_iter().map(|id| &entry[id]) {
            let (name, original) = (&parameter.info.name, &parameter.info.metadata.op_name);
            // HLO's serialised forms allow no brackets in a name, and keep JAX's in the metadata.
            let both = if original.contains('[') { [original, name] } else { [name, original] };
            for leaf in parameter.shape.leaves() {
                match leaf {
                    Shape::Token => names.push(None),
                    _ => names.push(Some(both.map(String::clone))),
                }
            }
        }
        let mut arrays = Self::new(names.iter().flatten().cloned().collect()).0.into_iter();
        let leaf =
            |name: Option<_>| if name.is_some() { arrays.next() } else { tokens.then(Default::default) };
        Self(names.into_iter().filter_map(leaf).collect())
    }

    /// Those of the inputs.
    pub fn of_signature(signature: &Signature) -> Self {
        Self::new(signature.inputs.iter().map(|input| [input.name.clone(), String::new()]).collect())
    }

    /// The number of leaves.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// A leaf, as a message calls it.
    pub fn show(&self, leaf: usize) -> String {
        match &self.0[leaf][0][..] {
            "" => format!("parameter {leaf}"),
            name => quoted(name),
        }
    }

    /// For each leaf, the place of its key, if it has one. A key goes to the leaf that it is closest to.
    pub fn find(&self, keys: &[&str]) -> Result<Vec<Option<usize>>> {
        let [by_steps, by_words] = [steps, words].map(|cut| {
            let mut places = HashMap::<_, Vec<_>>::new();
            keys.iter().enumerate().for_each(|(i, key)| places.entry(cut(key)).or_default().push(i));
            places.retain(|path, _| !path.is_empty());
            places
        });
        let paths = Vec::from_iter(self.0.iter().map(|[name, other]| [paths(name), paths(other)]));
        let (mut found, mut taken) = (vec![None; self.count()], HashSet::new());
        let rounds = [(0, true)].into_iter().chain((0..PATHS.1).map(|distance| (distance, false)));
        for ((distance, is_exact), which) in rounds.flat_map(|round| [(round, 0), (round, 1)]) {
            let (mut claims, by_path) =
                (HashMap::new(), if distance < PATHS.0 { &by_steps } else { &by_words });
            for (leaf, key) in found.iter_mut().enumerate().filter(|(_, key)| key.is_none()) {
                let near = by_path.get(&paths[leaf][which][distance]);
                let mut near =
                    near.into_iter().flatten().copied().filter(|&key| {
                        !taken.contains(&key) && (!is_exact || keys[key] == self.0[leaf][which])
                    });
                let Some(first) = near.next() else { continue };
                if let Some(second) = near.next() {
                    let (name, [a, b]) = (self.show(leaf), [first, second].map(|key| quoted(keys[key])));
                    return Err(Error::invalid(format!("{name} is ambiguous: it matches both {a} and {b}")));
                }
                if let Some(rival) = claims.insert(first, leaf) {
                    let (name, [a, b]) = (quoted(keys[first]), [rival, leaf].map(|leaf| self.show(leaf)));
                    return Err(Error::invalid(format!("{name} is ambiguous: it matches both {a} and {b}")));
                }
                *key = Some(first);
            }
            taken.extend(claims.into_keys());
        }
        Ok(found)
    }

    /// Checks that so many arrays without names fill the leaves for which [`ParameterNames::find`] found no key.
    pub fn check_rest(&self, keys: &[&str], found: &[Option<usize>], given: usize) -> Result<()> {
        let left = Vec::from_iter((0..found.len()).filter(|&leaf| found[leaf].is_none()));
        let (wanted, all) = (left.len(), found.len());
        ensure!(
            given <= wanted,
            "names fill {} of the {all} parameters, so {wanted} are left for the {given} given by position",
            all - wanted
        );
        if given == wanted {
            return Ok(());
        }
        let used: HashSet<_> = found.iter().flatten().collect();
        let unused = (0..keys.len()).filter(|key| !used.contains(key)).map(|key| quoted(keys[key]));
        let (missing, unused) = (list(left.into_iter().map(|leaf| self.show(leaf))), list(unused));
        let mut message = format!("no array is named for {missing}");
        if given > 0 {
            message += &format!(", and only {given} of these {wanted} can be filled by position");
        }
        if !unused.is_empty() {
            message += &format!("; no parameter matches {unused}");
        }
        Err(Error::new(ErrorKind::NotFound, message))
    }
}

fn list(mut names: impl Iterator<Item = String>) -> String {
    let first = Vec::from_iter(names.by_ref().take(6)).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
