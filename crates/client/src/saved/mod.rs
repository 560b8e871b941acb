//! The saved form of an executable. `docs/formats.md` describes the format, which later releases must read.

mod constants;

use crate::CompileOptions;
use crate::backend::Encoded;
use crate::compile::Settings;
use crate::file::{Contents, copy};
use phlox_hlo::Module;
use phlox_shape::{DeviceAssignment, Error, ErrorKind, Result, SharedBytes, ensure};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

const MAGIC: &[u8] = b"\x89PHLOX\r\n";
const VERSION: u32 = 2;
/// How much of a mapped file is resident while its checksum is checked.
const HASHED_BYTES: usize = 16 << 20;

type Tag = [u8; 4];
const MODULE: Tag = *b"HLOM";
const OPTIONS: Tag = *b"OPTS";
const ASSIGNMENT: Tag = *b"DEVS";
const RUNTIME_HASH: Tag = *b"RUNT";
const CODE: Tag = *b"CODE";
const DATA: Tag = *b"DATA";
const CODE_CONSTANTS: Tag = *b"CNST";

/// An executable as [`Executable::serialize`](crate::Executable::serialize) wrote it: its module, its options and
/// its machine code. [`Client::load`](crate::Client::load) runs that code, so trust such a file as you would a program.
#[derive(Clone)]
pub struct SavedExecutable {
    module: Module,
    settings: Settings,
    /// What can load the code, and the code.
    code: Option<(Vec<u8>, Encoded)>,
    file: Option<Contents>,
}

/// The file, in pieces that share the constants' memory.
pub(crate) fn write(
    module: &Module,
    settings: &Settings,
    runtime: &str,
    code: Encoded,
) -> Result<Vec<SharedBytes>> {
    let Settings { keep_denormals, cpu, assignment, portable, threads, open_loops: _ } = settings;
    let (replicas, partitions) = (module.replicas, module.partitions);
    let mut options = format!(
        "replicas={replicas}\npartitions={partitions}\nportable={portable}\nkeep_denormals={keep_denormals}\n"
    );
    options.extend(cpu.map(|cpu| format!("cpu={}\n", cpu.name())));
    options.extend(threads.map(|threads| format!("threads={threads}\n")));
    let start = [MAGIC, &VERSION.to_le_bytes()].concat();
    let mut data = constants::Writer::new(start.len() + size_of::<Tag>() + size_of::<u64>());
    let module = data.take_out(module)?.to_protobuf();
    let places = code.constants.iter().flat_map(|bytes| [data.add(bytes), bytes.len()]);
    let places = Vec::from_iter(places.flat_map(|number| (number as u64).to_le_bytes()));

    let mut file = vec![SharedBytes::from(start)];
    let mut section = |tag: Tag, pieces: &[SharedBytes]| {
        let length: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
        file.push([&tag[..], &length.to_le_bytes()].concat().into());
        file.extend_from_slice(pieces);
    };
    section(DATA, &data.pieces);
    section(MODULE, &[module.into()]);
    section(OPTIONS, &[options.into_bytes().into()]);
    assignment.iter().for_each(|assignment| section(ASSIGNMENT, &[assignment.to_protobuf().into()]));
    section(RUNTIME_HASH, &[runtime.as_bytes().to_vec().into()]);
    section(CODE, &[code.bytes.into()]);
    section(CODE_CONSTANTS, &[places.into()]);
    let mut hasher = blake3::Hasher::new();
    file.iter().for_each(|piece| _ = hasher.update(piece));
    file.push(hasher.finalize().as_bytes().to_vec().into());
    Ok(file)
}

/// The version, and where the contents of each section are. `hashed` is called as the checksum goes along.
fn sections(file: &[u8], hashed: impl Fn()) -> Result<(u32, BTreeMap<Tag, Range<usize>>)> {
    ensure!(SavedExecutable::is_one(file), "this is not a saved executable");
    let damaged = || Error::invalid("the saved executable is truncated or corrupt");
    let (version, _) = file[MAGIC.len()..].split_first_chunk().ok_or_else(damaged)?;
    let ((body, checksum), mut hasher) =
        (file.split_last_chunk().ok_or_else(damaged)?, blake3::Hasher::new());
    for stretch in body.chunks(HASHED_BYTES) {
        hasher.update(stretch);
        hashed();
    }
    if hasher.finalize() != *checksum {
        return Err(damaged());
    }
    let version = u32::from_le_bytes(*version);
    if !(1..=VERSION).contains(&version) {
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
        let end = body.len() - after.len();
        sections.insert(tag, end - bytes.len()..end);
        rest = after;
    }
    Ok((version, sections))
}

fn apply(line: &str, module: &mut Module, settings: &mut Settings) -> Option<()> {
    match line.split_once('=')? {
        ("replicas", count) => module.replicas = count.parse().ok().filter(|&count| count > 0)?,
        ("partitions", count) => module.partitions = count.parse().ok().filter(|&count| count > 0)?,
        ("portable", flag) => settings.portable = flag.parse().ok()?,
        ("keep_denormals", flag) => settings.keep_denormals = flag.parse().ok()?,
        ("threads", count) => settings.threads = Some(count.parse().ok().filter(|&count| count > 0)?),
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
        Self::parse(bytes, None)
    }

    /// As [`SavedExecutable::read`], but it maps the file, and the module and the CPU's code use the constants there.
    ///
    /// **The file must not be written to or truncated** while this value, its module, or a client that loaded it
    /// lives. It may be deleted, or replaced by renaming, as [`Executable::save`](crate::Executable::save) does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = Contents::open(path.as_ref())?;
        Self::parse(file.bytes(), Some(&file)).map_err(|error| error.at(path.as_ref().display()))
    }

    /// `file` is what holds the bytes, if they may be kept.
    fn parse(bytes: &[u8], file: Option<&Contents>) -> Result<Self> {
        let (version, sections) = sections(bytes, || file.into_iter().for_each(Contents::release))?;
        let section = |tag: Tag| sections.get(&tag).map(|range| &bytes[range.clone()]);
        let required = |tag: Tag| {
            section(tag).ok_or_else(|| {
                Error::invalid(format!("the saved executable has no {} section", tag.escape_ascii()))
            })
        };
        let part = |range: Range<usize>| match file {
            Some(file) => file.part(range),
            None => copy(&bytes[range]),
        };
        let mut data = constants::Reader::new(sections.get(&DATA).cloned().unwrap_or_default(), &part);
        let in_module = |error: Error| error.at("the saved module");
        let mut module = Module::from_protobuf(required(MODULE)?).map_err(in_module)?;
        if version > 1 {
            data.put_back(&mut module).map_err(in_module)?;
        }
        let mut settings = Settings::default();
        for line in String::from_utf8_lossy(required(OPTIONS)?).lines() {
            let unknown = || {
                Error::unimplemented(format!(
                    "the saved option `{:.60}` needs a later release of Phlox",
                    line.escape_debug()
                ))
            };
            apply(line, &mut module, &mut settings).ok_or_else(unknown)?;
        }
        let code = match [RUNTIME_HASH, CODE, CODE_CONSTANTS].map(section) {
            [Some(runtime), Some(code), Some(places)] => {
                Some((runtime.to_vec(), Encoded { bytes: code.to_vec(), constants: data.list(places)? }))
            }
            _ => None,
        };
        let file = file.filter(|file| matches!(file, Contents::Mapped(_))).cloned();
        let saved = Self { module, settings, code, file };
        match section(ASSIGNMENT) {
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

    /// Gives back the pages of a mapped file that loading has read. A run needs only some of them.
    pub(crate) fn release(&self) {
        self.file.iter().for_each(Contents::release);
    }

    /// The encoded code, or why it cannot be used here.
    pub(crate) fn code(&self, here: &str) -> Result<&Encoded> {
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
