//! Runs random modules, and shrinks those that fail. See docs/testing.md.

mod jaxlib;
mod shrink;
mod worker;

use crate::check::{self, Case};
use crate::generate::generate;
use phlox_hlo::Snapshot;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use worker::Worker;

/// Set in the child process that compiles and runs, so that a crash or a hang is one more failure.
const WORKER: &str = "PHLOX_TEST_WORKER";
/// After this many failures, the rest are only listed.
const MOST_SHRUNK: usize = 40;

pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("PHLOX_TEST_SEEDS") else { return usual };
    let parse = |(first, end): (&str, &str)| Some(first.parse().ok()?..end.parse().ok()?);
    text.split_once("..").and_then(parse).expect("PHLOX_TEST_SEEDS must be FIRST..END")
}

/// A new folder for the files of one run.
fn folder(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", std::process::id()));
    std::fs::create_dir_all(&path).unwrap();
    path
}

fn save(case: &Case, path: &Path) {
    let mut snapshot = Snapshot::from(case.module.clone());
    snapshot.arguments = case.arguments.clone();
    std::fs::write(path, snapshot.to_protobuf()).unwrap();
}

/// Shrinks a case that `fails`, prints it, and saves it for `phlox check`.
fn report(seed: u64, folder: &Path, fails: &mut dyn FnMut(&Case) -> Option<String>) {
    let (case, why) = shrink::shrink(generate(seed), fails);
    let path = folder.join(format!("seed-{seed}.pb"));
    save(&case, &path);
    let denormals = if case.keep_denormals { "kept" } else { "flushed" };
    println!("seed {seed}, shrunk: {}\n{}", why.as_deref().unwrap_or("it did not fail again"), case.module);
    for argument in case.arguments.iter().filter(|argument| argument.shape().bytes() <= 256) {
        println!("argument: {argument}");
    }
    println!("denormals are {denormals}; the snapshot is {}\n", path.display());
}

/// Three seeds in five are compiled for tiny caches.
pub fn machine(seed: u64) -> &'static str {
    check::TINY_MACHINES.get(seed as usize % 5).unwrap_or(&"")
}

/// Checks the case of a seed, or the snapshot after it with that seed's settings.
fn answer(request: &str) -> String {
    let (seed, path) = request.split_once(' ').unwrap_or((request, ""));
    let (seed, isas) = (seed.parse().unwrap(), check::isas());
    let mut case = generate(seed);
    if !path.is_empty() {
        Snapshot { module: case.module, arguments: case.arguments, .. } =
            Snapshot::read(&std::fs::read(path).unwrap()).unwrap();
    }
    let (isa, turn) = (isas[seed as usize % isas.len()], seed as usize / isas.len());
    let threads = check::THREADS[turn % check::THREADS.len()];
    case.disagreement_for(machine(seed), &[isa], threads).unwrap_or_default()
}

#[test]
fn random_modules() {
    if std::env::var_os(WORKER).is_some() {
        return worker::serve(answer);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "differential::random_modules", "--nocapture"]).env(WORKER, "1");
    let (mut worker, folder, seeds) = (Worker::new(command), folder("random"), seeds(0..1500));
    let mut ask = |request: String| Some(worker.ask(&request)).filter(|why| !why.is_empty());
    let (start, mut failed, candidate) = (Instant::now(), Vec::new(), folder.join("candidate.pb"));
    for (done, seed) in (1..).zip(seeds.clone()) {
        if let Some(why) = ask(seed.to_string()) {
            println!("seed {seed} fails: {why}");
            failed.push(seed);
            if failed.len() <= MOST_SHRUNK {
                report(seed, &folder, &mut |case| {
                    save(case, &candidate);
                    ask(format!("{seed} {}", candidate.display()))
                });
            }
        }
        if done % 1000 == 0 || seed + 1 == seeds.end {
            println!("{done} modules in {:.0?}, {} failed", start.elapsed(), failed.len());
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    std::fs::remove_dir(folder).unwrap();
}
