//! Where each step keeps the arrays that its groups store: in its results, in windows, or over each other.

use super::Home;
use super::groups::{Group, Kind};
use super::merge::Cluster;
use crate::array;
use crate::emit::Form;
use phlox_hlo::{Computation, InstrId};

/// Where a step keeps the arrays that its groups store.
#[derive(Default)]
pub(super) struct Storage {
    pub results: Vec<InstrId>,
    /// The arrays that take turns in each window.
    pub windows: Vec<Vec<InstrId>>,
    /// The library's output, and the result whose memory it borrows until the epilogue replaces it.
    pub borrowed: Option<(InstrId, InstrId)>,
}

pub(super) struct Keeper<'a> {
    source: &'a Computation,
    /// In cache if another group reads the array, and in memory if another cluster does.
    readers: Vec<Home>,
}

impl<'a> Keeper<'a> {
    pub fn new(source: &'a Computation, groups: &[Group], clusters: &[Cluster]) -> Self {
        let (mut owners, mut homes) = (vec![usize::MAX; source.len()], vec![Home::Nowhere; source.len()]);
        let members = || {
            let numbered = clusters.iter().enumerate();
            numbered.flat_map(|(number, cluster)| {
                cluster.groups.iter().map(move |&group| (number, &groups[group]))
            })
        };
        members()
            .for_each(|(number, group)| group.roots.iter().for_each(|root| owners[root.index()] = number));
        homes[source.root().index()] = Home::Memory;
        for (number, group) in members() {
            for (id, _) in &group.reads {
                let home = if owners[id.index()] == number { Home::Cache } else { Home::Memory };
                homes[id.index()] = homes[id.index()].max(home);
            }
        }
        Self { source, readers: homes }
    }

    /// Where each array ends up.
    pub fn homes(&self, groups: &[Group], clusters: &[Cluster]) -> Vec<Home> {
        let mut homes = self.readers.clone();
        for cluster in clusters.iter().filter(|cluster| cluster.groups.len() > 1) {
            let groups = Vec::from_iter(cluster.groups.iter().map(|&group| &groups[group]));
            let storage = self.storage(&groups, cluster, &self.all_stored(&groups));
            storage.results.iter().for_each(|id| homes[id.index()] = Home::Memory);
        }
        homes
    }

    /// The arrays that a step's groups write, each with its group's place.
    pub fn all_stored(&self, groups: &[&Group]) -> Vec<(usize, InstrId)> {
        let each =
            |(number, group): (usize, &&Group)| self.stored(group).into_iter().map(move |id| (number, id));
        groups.iter().enumerate().flat_map(each).collect()
    }

    /// The roots that a group writes to memory.
    pub fn stored(&self, group: &Group) -> Vec<InstrId> {
        let optional = matches!(group.kind, Kind::Stage(Form::Map)) && !group.pinned;
        let mut roots: Vec<_> = group
            .roots
            .iter()
            .copied()
            .filter(|root| !optional || self.readers[root.index()] != Home::Nowhere)
            .collect();
        roots.sort_unstable();
        roots
    }

    /// Whether `groups[writer]` may store `result` over `old`: it reads that only where it writes, the
    /// stages before it read only the same rows, and the ones after it read none.
    pub fn can_replace(
        &self,
        groups: &[&Group],
        rows: usize,
        (writer, result): (usize, InstrId),
        old: InstrId,
    ) -> bool {
        let (new, old_shape) = (array(&self.source[result].shape), array(&self.source[old].shape));
        let allowed = |(number, group): (usize, &&Group)| {
            let mut reads = group.reads.iter().filter(|read| read.0 == old);
            reads.all(|(_, access)| {
                if number < writer {
                    access.rows.is_multiple_of(rows)
                } else {
                    number == writer && access.path == 0
                }
            })
        };
        matches!(groups[writer].kind, Kind::Stage(Form::Map))
            && (new.elements(), new.bytes()) == (old_shape.elements(), old_shape.bytes())
            && groups.iter().enumerate().all(allowed)
    }

    pub fn storage(&self, groups: &[&Group], cluster: &Cluster, stored: &[(usize, InstrId)]) -> Storage {
        let (mut storage, rows) = (Storage::default(), cluster.rows);
        let strays = |id| {
            groups.iter().flat_map(|group| &group.reads).any(|(read, access)| *read == id && access.strays)
        };
        let is_private = |id: InstrId| groups.len() > 1 && self.readers[id.index()] != Home::Memory;
        for &(writer, id) in stored {
            let in_library = matches!(groups[writer].kind, Kind::Library(_));
            let host = |&&(number, result): &&(usize, InstrId)| {
                !is_private(result) && self.can_replace(groups, rows, (number, result), id)
            };
            match (in_library && is_private(id)).then(|| stored.iter().find(host)).flatten() {
                Some(&(_, result)) => storage.borrowed = Some((id, result)),
                None if is_private(id) && !in_library && !strays(id) => {
                    let is_earlier =
                        |old| stored.iter().any(|&(number, other)| other == old && number < writer);
                    let is_free = |arrays: &&mut Vec<InstrId>| {
                        let old = arrays[arrays.len() - 1];
                        is_earlier(old) && self.can_replace(groups, rows, (writer, id), old)
                    };
                    match storage.windows.iter_mut().find(is_free) {
                        Some(arrays) => arrays.push(id),
                        None => storage.windows.push(vec![id]),
                    }
                }
                None => storage.results.push(id),
            }
        }
        storage
    }
}
