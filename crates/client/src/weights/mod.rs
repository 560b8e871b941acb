//! Named arrays in safetensors files.

mod header;
mod names;

pub use names::ParameterNames;

use crate::arguments::may_fit;
use crate::file::failed;
use crate::stablehlo::Signature;
use crate::{Buffer, Device, Executable};
use header::Tensor;
use miniserde::json::Value;
use phlox_shape::{Array, ArrayShape, Error, ErrorKind, Result, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The tensors of one or more safetensors files. Clones share them.
///
/// The files are mapped. The arrays and the CPU's buffers are the files' own pages, and may outlive this value, so
/// **a file must not be written to or truncated while any of them lives**, or a client that compiled one in as a
/// constant. It may be deleted, or replaced by renaming.
///
/// A tensor matches a parameter whose name is the same path: `params['layer']['w']` matches `params.layer.w` or
/// `params/layer/w`, and failing those `layer.w` or `layer/w`. Two matches that are equally close are an error.
///
/// ```no_run
/// use phlox_client::{Argument, Client, CompileOptions, Safetensors, read_module};
///
/// let client = Client::cpu()?;
/// let module = read_module(&std::fs::read("model.mlir")?)?.module;
/// let (model, device) = (client.compile(&module, &CompileOptions::default())?, &client.devices()[0]);
/// let x = device.put_slice([1, 2], &[0.5f32, 2.0])?;
/// let buffers = Safetensors::open("model.safetensors")?.arguments(&model, device, [x])?;
/// let results = model.run(&Vec::from_iter(buffers.iter().map(Argument::Keep)))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Safetensors(BTreeMap<String, Tensor>);

/// A name from a file, made fit for a message.
fn quoted(name: &str) -> String {
    format!("`{:.200}`", name.replace(char::is_control, "\u{fffd}"))
}

impl Safetensors {
    /// Opens a safetensors file, the `.json` index of a sharded one, or a folder. A folder stands for its
    /// `*.safetensors.index.json` or, without one, for all its `*.safetensors`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            Self::folder(path)
        } else if path.extension().is_some_and(|end| end == "json") {
            Self::index(path)
        } else {
            header::read(path).map(Self)
        }
    }

    fn folder(path: &Path) -> Result<Self> {
        let listing = fs::read_dir(path).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<PathBuf> = listing.map_err(|error| failed("read", path, &error))?;
        files.sort();
        let ending = |end: &str| {
            let is_one = |name: &str| name.ends_with(end) && !name.starts_with('.');
            let name = |file: &PathBuf| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Vec::from_iter(files.iter().filter(|file| is_one(&name(file))))
        };
        match (&ending(".safetensors.index.json")[..], &ending(".safetensors")[..]) {
            ([index], _) => Self::index(index),
            ([], []) => {
                Err(Error::new(ErrorKind::NotFound, "the folder has no .safetensors file").at(path.display()))
            }
            ([], all) => {
                all.iter().try_fold(Self::default(), |sum, file| sum.merge(Self(header::read(file)?)))
            }
            _ => Err(Error::invalid("the folder has several indexes, so name one").at(path.display())),
        }
    }

    fn index(path: &Path) -> Result<Self> {
        let text = fs::read(path).map_err(|error| failed("read", path, &error))?;
        let read = || {
            let Some(Value::Object(places)) = header::object("index", &text)?.remove("weight_map") else {
                return Err(Error::invalid("this is no index: it has no `weight_map`"));
            };
            let (mut shards, mut tensors) = (BTreeMap::new(), BTreeMap::new());
            for (name, file) in &places {
                let is_below = |file: &&str| {
                    use std::path::Component::{CurDir, Normal};
                    Path::new(file).components().all(|part| matches!(part, Normal(_) | CurDir))
                };
                let outside = || Error::invalid(format!("{} is not in a file of this folder", quoted(name)));
                let file = if let Value::String(file) = file { Some(file.as_str()) } else { None };
                let file = file.filter(is_below).ok_or_else(outside)?;
                if !shards.contains_key(file) {
                    shards.insert(file, header::read(&path.with_file_name(file))?);
                }
                let absent = || Error::invalid(format!("{} has no tensor {}", quoted(file), quoted(name)));
                tensors.insert(name.clone(), shards[file].get(name).ok_or_else(absent)?.clone());
            }
            Ok(Self(tensors))
        };
        read().map_err(|error: Error| error.at(path.display()))
    }

    /// The tensors of both. A name that two files have is an error.
    pub fn merge(mut self, other: Self) -> Result<Self> {
        for (name, tensor) in other.0 {
            if let Some(first) = self.0.get(&name) {
                let (a, b) = (first.path.display(), tensor.path.display());
                ensure!(first.path == tensor.path, "tensor {} is in both {a} and {b}", quoted(&name));
            }
            self.0.insert(name, tensor);
        }
        Ok(self)
    }

    /// Each tensor's name and shape, in the order of the names.
    pub fn shapes(&self) -> impl ExactSizeIterator<Item = (&str, &ArrayShape)> {
        self.0.iter().map(|(name, tensor)| (&name[..], &tensor.shape))
    }

    /// The tensor of exactly this name, on the host. [`Executable::shard`] and
    /// [`CompileOptions::constants`](crate::CompileOptions::constants) take these.
    pub fn array(&self, name: &str) -> Result<Array> {
        let absent = || Error::new(ErrorKind::NotFound, format!("no tensor is named {}", quoted(name)));
        let tensor = self.0.get(name).ok_or_else(absent)?;
        let place = || format!("{}: tensor {}", tensor.path.display(), quoted(name));
        tensor.array().map_err(|error| error.at(place()))
    }

    /// The tensor of exactly this name, on a device. The CPU's client copies it only if the file misaligns its elements.
    pub fn buffer(&self, name: &str, device: &Device) -> Result<Buffer> {
        device.put(&self.array(name)?.into())
    }

    /// For each input of a [`Function`](crate::Function), the name of the tensor that matches it, if one does.
    pub fn matches(&self, signature: &Signature) -> Result<Vec<Option<&str>>> {
        let keys = Vec::from_iter(self.0.keys().map(String::as_str));
        let found = ParameterNames::of_signature(signature).find(&keys)?;
        Ok(found.into_iter().map(|key| key.map(|key| keys[key])).collect())
    }

    /// A buffer for each of [`Executable::parameters`]: the tensor that matches it, or else the next of `rest`.
    /// Tensors that match no parameter are not read.
    pub fn arguments(
        &self,
        executable: &Executable,
        device: &Device,
        rest: impl IntoIterator<Item = Buffer>,
    ) -> Result<Vec<Buffer>> {
        let (keys, rest) = (Vec::from_iter(self.0.keys().map(String::as_str)), Vec::from_iter(rest));
        let names = ParameterNames::of_module(executable.module(), true);
        let found = names.find(&keys)?;
        names.check_rest(&keys, &found, rest.len())?;
        let (mut rest, mut buffers) = (rest.into_iter(), Vec::new());
        for (leaf, (key, parameter)) in found.into_iter().zip(executable.parameters()).enumerate() {
            let Some(key) = key.map(|key| keys[key]) else {
                buffers.extend(rest.next());
                continue;
            };
            let (Tensor { shape, path, .. }, wanted) = (&self.0[key], &parameter.shape);
            ensure!(
                may_fit(shape, wanted),
                "{} is {wanted}, but tensor {} of {} is {shape}",
                names.show(leaf),
                quoted(key),
                path.display()
            );
            buffers.push(self.buffer(key, device)?);
        }
        Ok(buffers)
    }
}

impl std::fmt::Debug for Safetensors {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.shapes().map(|(name, shape)| (name, shape.to_string()))).finish()
    }
}
