//! The saved form of an executable. `docs/formats.md` describes the format, which later releases must read.

use crate::CompileOptions;
use crate::compile::Settings;
use phlox_hlo::Module;
use phlox_shape::{DeviceAssignment, Error, ErrorKind, Result, ensure};
use std::collections::BTreeMap;

const MAGIC: &[u8] = b"\x89PHLOX\r\n";
const VERSION: u32 = 1;

type Tag = [u8; 4];
const MODULE: Tag = *b"HLOM";
const OPTIONS: Tag = *b"OPTS";
const ASSIGNMENT: Tag = *b"DEVS";
const RUNTIME_HASH: Tag = *b"RUNT";
const CODE: Tag = *b"CODE";

/// An executable as [`Executable::serialize`](crate::Executable::serialize) wrote it: its module, its options and
/// its machine code. [`Client::load`](crate::Client::load) runs that code, so trust such a file as you would a program.
#[derive(Clone)]
pub struct SavedExecutable {
    module: Module,
    settings: Settings,
    /// What can load the code, and the code.
    code: Option<(Vec<u8>, Vec<u8>)>,
}

pub(crate) fn write(module: &Module, settings: &Settings, runtime: &str, code: &[u8]) -> Vec<u8> {
    let Settings { keep_denormals, cpu, assignment, portable } = settings;
    let (replicas, partitions) = (module.replicas, module.partitions);
    let mut options = format!(
        "replicas={replicas}\npartitions={partitions}\nportable={portable}\nkeep_denormals={keep_denormals}\n"
    );
    options.extend(cpu.map(|cpu| format!("cpu={}\n", cpu.name())));
    let mut file = [MAGIC, &VERSION.to_le_bytes()].concat();
    let mut section = |tag: Tag, bytes: &[u8]| {
        [&tag[..], &(bytes.len() as u64).to_le_bytes(), bytes]
            .iter()
            .for_each(|part| file.extend_from_slice(part));
    };
    section(MODULE, &module.to_protobuf());
    section(OPTIONS, options.as_bytes());
    assignment.iter().for_each(|assignment| section(ASSIGNMENT, &assignment.to_protobuf()));
    section(RUNTIME_HASH, runtime.as_bytes());
    section(CODE, code);
    let checksum = blake3::hash(&file);
    file.extend_from_slice(checksum.as_bytes());
    file
}

fn sections(file: &[u8]) -> Result<BTreeMap<Tag, &[u8]>> {
    ensure!(SavedExecutable::is_one(file), "this is not a saved executable");
    let damaged = || Error::invalid("the saved executable is truncated or corrupt");
    let (version, _) = file[MAGIC.len()..].split_first_chunk().ok_or_else(damaged)?;
    let (body, _) = file
        .split_last_chunk()
        .filter(|(body, checksum)| blake3::hash(body) == **checksum)
        .ok_or_else(damaged)?;
    let version = u32::from_le_bytes(*version);
    if version != VERSION {
        return Err(Error::unimplemented(format!(
            "the saved executable has format version {version}, which needs a later release of Phlox"
        )));
    }
    let (mut rest, mut sections) =
        (body.get(MAGIC.len() + size_of::<u32>()..).ok_or_else(damaged)?, BTreeMap::new());
    while let Some((&tag, after)) = rest.split_first_chunk() {
        let (&length, after) = after.split_first_chunk().ok_or_else(damaged)?;
        let (bytes, after) =
            after.split_at_checked(u64::from_le_bytes(length) as usize).ok_or_else(damaged)?;
        sections.insert(tag, bytes);
        rest = after;
    }
    Ok(sections)
}

fn apply(line: &str, module: &mut Module, settings: &mut Settings) -> Option<()> {
    match line.split_once('=')? {
        ("replicas", count) => module.replicas = count.parse().ok().filter(|&count| count > 0)?,
        ("partitions", count) => module.partitions = count.parse().ok().filter(|&count| count > 0)?,
        ("portable", flag) => settings.portable = flag.parse().ok()?,
        ("keep_denormals", flag) => settings.keep_denormals = flag.parse().ok()?,
        // A level of another architecture caps nothing here.
        ("cpu", name) => settings.cpu = name.parse().ok(),
        _ => return None,
    }
    Some(())
}

impl SavedExecutable {
    /// Whether the bytes start as a saved executable does.
    pub fn is_one(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// Reads a saved executable, and checks its checksum and its module. It runs nothing.
    ///
    /// **A saved executable is trusted code.** The checksum detects damage, not tampering, so a file that this accepts is
    /// no safer to [load](crate::Client::load) than any other program.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let sections = sections(bytes)?;
        let required = |tag: Tag| {
            sections.get(&tag).ok_or_else(|| {
                Error::invalid(format!("the saved executable has no {} section", tag.escape_ascii()))
            })
        };
        let mut module =
            Module::from_protobuf(required(MODULE)?).map_err(|error| error.at("the saved module"))?;
        let mut settings = Settings { keep_denormals: false, cpu: None, assignment: None, portable: false };
        for line in String::from_utf8_lossy(required(OPTIONS)?).lines() {
            let unknown = || {
                Error::unimplemented(format!(
                    "the saved option `{:.60}` needs a later release of Phlox",
                    line.escape_debug()
                ))
            };
            apply(line, &mut module, &mut settings).ok_or_else(unknown)?;
        }
        let code = sections.get(&RUNTIME_HASH).zip(sections.get(&CODE));
        let saved =
            Self { module, settings, code: code.map(|(runtime, code)| (runtime.to_vec(), code.to_vec())) };
        match sections.get(&ASSIGNMENT) {
            Some(bytes) => saved.with_assignment(DeviceAssignment::from_protobuf(bytes)?),
            None => Ok(saved),
        }
    }

    /// The source, as [`Executable::module`](crate::Executable::module) gave it.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The options that go with that module.
    pub fn options(&self) -> CompileOptions {
        self.settings.options()
    }

    /// The same executable on other devices. The numbers of replicas and partitions cannot change.
    pub fn with_assignment(mut self, assignment: DeviceAssignment) -> Result<Self> {
        let (replicas, partitions) = (self.module.replicas, self.module.partitions);
        let fits = (assignment.replicas(), assignment.partitions()) == (replicas, partitions);
        ensure!(fits, "the assignment is not for {replicas} replicas of {partitions} partitions");
        (self.settings.assignment, self.settings.portable) = (Some(assignment), false);
        Ok(self)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The encoded code, or why it cannot be used here.
    pub(crate) fn code(&self, here: &str) -> Result<&[u8]> {
        let foreign =
            || Error::new(ErrorKind::FailedPrecondition, "its code is for another release or architecture");
        let fitting = self.code.as_ref().filter(|(runtime, _)| runtime == here.as_bytes());
        Ok(&fitting.ok_or_else(foreign)?.1)
    }
}

impl std::fmt::Debug for SavedExecutable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SavedExecutable")
            .field("name", &self.module.name)
            .field("settings", &self.settings)
            .finish()
    }
}
