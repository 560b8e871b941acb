//! What the environment says of the program that started this process.
//!
//! A library that cannot talk to its launcher reports no error: it makes each process a job of its own. Only the
//! launcher's variables show that.

use super::abi::{Abi, MPICH, OPEN_MPI};
use super::unusable;
use phlox_shape::Result;

pub(super) struct Launcher {
    pub name: &'static str,
    /// The libraries that may be able to talk to it, the likeliest first.
    pub abis: &'static [&'static Abi],
    /// The number of processes, if it says so.
    size: Option<u32>,
    /// The fewest that there can be.
    least: u32,
}

impl Launcher {
    pub fn detect() -> Result<Self> {
        Self::of(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    /// An `mpirun` may itself run under `srun` or start its daemons with it, so its own variables count first.
    fn of(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let number = |name: &str| variable(name)?.trim().parse::<u32>().ok();
        let launcher = |name, abis, rank: &str, sizes: &[&str], local_size: Option<&str>| {
            let least = number(rank)?.saturating_add(1).max(local_size.and_then(number).unwrap_or(0));
            Some(Self { name, abis, size: sizes.iter().copied().find_map(number), least })
        };
        // `SLURM_NTASKS` is the allocation's, and is set for a lone process in a batch script too.
        let step = "SLURM_STEP_NUM_TASKS";
        let pmi = || match (variable("MPI_LOCALNRANKS"), variable(step)) {
            (None, Some(_)) => {
                launcher("`srun`", &[&MPICH, &OPEN_MPI], "PMI_RANK", &["PMI_SIZE", step], None)
            }
            _ => ["PMI_RANK", "PMI_ID"].into_iter().find_map(|rank| {
                launcher("MPICH's `mpirun`", &[&MPICH], rank, &["PMI_SIZE"], Some("MPI_LOCALNRANKS"))
            }),
        };
        let pmix = || {
            let is_sruns = variable("PMIX_NAMESPACE").is_none_or(|job| job.starts_with("slurm"));
            let sizes = ["PMIX_SIZE", "JSM_NAMESPACE_SIZE", "FLUX_JOB_SIZE", step];
            let sizes = &sizes[..sizes.len() - usize::from(!is_sruns)];
            launcher("a PMIx launcher", &[&OPEN_MPI, &MPICH], "PMIX_RANK", sizes, Some("PALS_LOCAL_SIZE"))
        };
        let own = |name, abis, prefix| {
            launcher(name, abis, &format!("{prefix}_RANK"), &[&format!("{prefix}_SIZE")], None)
        };
        let found = own("Open MPI's `mpirun`", &[&OPEN_MPI], "OMPI_COMM_WORLD")
            .or_else(|| own("MVAPICH's launcher", &[&MPICH], "MV2_COMM_WORLD"))
            .or_else(pmi)
            .or_else(pmix);
        found.ok_or_else(|| match number(step) {
            Some(2..) => unusable(
                "`srun` started it with no way to reach the other processes. Give `srun` the option \
                `--mpi=pmix` or `--mpi=pmi2`, whichever the MPI library was built for",
            ),
            _ => unusable("it was not started by `mpirun`. Start the job as in `mpirun -n 2 PROGRAM`"),
        })
    }

    /// What it started, in words, unless that may be this many processes.
    pub fn contradiction(&self, processes: u32) -> Option<String> {
        let Self { name, size, least, .. } = *self;
        match size {
            Some(size) if size != processes => Some(format!("{name} started {size}")),
            _ => (processes < least).then(|| format!("{name} started at least {least}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The library that would be tried first, and what speaks against a job of one process.
    fn verdict(environment: &str) -> String {
        let variable = |name: &str| {
            environment.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        match Launcher::of(&variable) {
            Ok(found) => {
                format!("{}: {}", found.abis[0].family[0], found.contradiction(1).unwrap_or("one".into()))
            }
            Err(error) => error.message().into(),
        }
    }

    #[test]
    fn the_innermost_launcher_gives_the_library_and_the_size() {
        let (batch, step) = ("SLURM_PROCID=0 SLURM_NTASKS=8", "SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4");
        for (slurm, own, expected) in [
            ("", "PMI_RANK=0 PMI_SIZE=2", "MPICH: MPICH's `mpirun` started 2"),
            ("", "PMI_ID=0 MPI_LOCALNRANKS=3", "MPICH: MPICH's `mpirun` started at least 3"),
            (
                "",
                "PMI_ID=0 MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2",
                "MPICH: MVAPICH's launcher started 2",
            ),
            ("", "PMIX_RANK=2", "Open MPI: a PMIx launcher started at least 3"),
            ("", "PMIX_RANK=0 JSM_NAMESPACE_SIZE=6", "Open MPI: a PMIx launcher started 6"),
            ("", "PMI_RANK=none", "it was not started by `mpirun`"),
            (batch, "", "it was not started by `mpirun`"),
            (batch, "PMI_RANK=0 PMI_SIZE=1", "MPICH: one"),
            (batch, "PMIX_RANK=0", "Open MPI: one"),
            (step, "", "`srun` started it with no way"),
            (step, "PMI_RANK=0", "MPICH: `srun` started 4"),
            (step, "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", "Open MPI: a PMIx launcher started 4"),
            (step, "PMIX_RANK=0 PMIX_NAMESPACE=prterun-a-7@1", "Open MPI: one"),
            (step, "PMIX_RANK=3 PMI_RANK=0 PMI_SIZE=1 MPI_LOCALNRANKS=1", "MPICH: one"),
            (step, "PMI_RANK=3 PMI_SIZE=4 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", "Open MPI: one"),
        ] {
            let verdict = verdict(&format!("{slurm} {own}"));
            assert!(verdict.starts_with(expected), "{slurm} {own}: {verdict}");
        }
    }
}
