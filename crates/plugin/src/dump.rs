//! Writes programs, and the arguments of their first runs, in forms that the `phlox` command reads.

use phlox_client::hlo::Snapshot;
use phlox_client::shape::{Array, Error, Literal, Result, Shape, Sharding};
use phlox_client::{Buffer, Executable, ShardedShape};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most characters of a function's name that go into a file's.
const LONGEST_NAME: usize = 100;

/// Where the files of one program go, but for their extensions.
pub struct Dump(PathBuf);

impl Dump {
    pub fn new(folder: &Path, name: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let name: String = name.chars().take(LONGEST_NAME).map(safe).collect();
        Self(folder.join(format!("{}-{:04}-{name}", std::process::id(), COUNT.fetch_add(1, Relaxed))))
    }

    pub fn write(&self, extension: &str, bytes: &[u8]) -> Result<()> {
        let path = self.0.with_extension(extension);
        let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        let written = folder.and_then(|()| std::fs::write(&path, bytes));
        written.map_err(|error| Error::invalid(format!("cannot write {}: {error}", path.display())))
    }

    /// Writes the module with whole arguments, given a list for each device. A snapshot has one set, so there is none
    /// for several replicas, or for partitions of which some are another process's.
    pub fn write_snapshot(&self, executable: &Executable, lists: &[Vec<&Buffer>]) -> Result<()> {
        let shapes = executable.sharded_parameters();
        if executable.replicas() > 1
            || lists.len() != executable.partitions()
            || lists.iter().any(|list| list.len() != shapes.len())
        {
            return Ok(());
        }
        let parameters = executable.module().entry().parameter_shapes();
        let whole = |(i, (leaf, shape)): (usize, (&Shape, &ShardedShape))| match (leaf, &shape.sharding) {
            (Shape::Token, _) => Ok(Literal::Token),
            (_, Sharding::Replicated) => lists[0][i].to_literal(),
            (_, sharding) => {
                let shards = lists.iter().map(|list| list[i].to_literal()?.as_array().cloned());
                sharding.assemble(&shape.whole, &shards.collect::<Result<Vec<Array>>>()?).map(Literal::Array)
            }
        };
        let leaves = parameters.iter().flat_map(Shape::leaves).zip(&shapes).enumerate().map(whole);
        let mut leaves = leaves.collect::<Result<Vec<_>>>()?.into_iter();
        let mut snapshot = Snapshot::from(executable.module().clone());
        snapshot.arguments =
            parameters.iter().map(|shape| Literal::from_leaves(shape, &mut leaves)).collect::<Result<_>>()?;
        self.write("snapshot.pb", &snapshot.to_protobuf())
    }
}
