//! The arrays in the arguments' files, and the parameter that each is for.

use crate::narrow;
use anyhow::{Context, Result, ensure};
use phlox_client::memory::Limit;
use phlox_client::{ParameterNames, Safetensors};
use phlox_shape::{Array, ArrayShape, ElementType};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use zip::ZipArchive;

/// More than the header of any .npy file takes.
const HEADER_BYTES: u64 = 1 << 20;

/// The arguments, as the command line names them.
#[derive(clap::Args)]
pub struct Arguments {
    /// One .npy file for each array of the parameters, .npz files of several, or safetensors (a file, an index or a
    /// folder), which go by name [default: seeded values]
    #[arg(value_name = "ARG.npy")]
    paths: Vec<PathBuf>,
    /// Match the arrays of .npz files to the parameters by name, not by position
    #[arg(long)]
    by_name: bool,
    /// Convert arrays to their parameters' narrower types, such as f64 to f32 and s64 to s32
    #[arg(long)]
    narrow: bool,
}

/// Where an array is. A number is a place among the arguments' paths.
#[derive(Clone)]
pub enum Place {
    Npy(usize),
    Member { file: usize, member: usize, name: String },
    Tensor { file: usize, name: String },
}

impl Place {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Npy(_) => None,
            Self::Member { name, .. } | Self::Tensor { name, .. } => Some(name),
        }
    }
}

/// The open files.
pub struct Arrays<'a> {
    flags: &'a Arguments,
    archives: Vec<Option<ZipArchive<File>>>,
    tensors: Safetensors,
    named: Vec<Place>,
    positional: Vec<Place>,
    /// Whether some file goes by name, though it may be empty.
    pub has_names: bool,
}

/// The first bytes of a regular file. Reading those of a pipe would use them up.
pub fn start<const N: usize>(path: &Path) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    path.is_file().then(|| File::open(path)?.read_exact(&mut bytes))?.ok().map(|()| bytes)
}

fn is_safetensors(path: &Path) -> bool {
    path.is_dir()
        || path.extension().is_some_and(|end| end == "safetensors" || end == "json")
        || matches!(start(path), Some([_, _, _, _, 0, 0, 0, 0, b'{']))
}

impl Arguments {
    /// `None` if there are no files.
    pub fn open(&self) -> Result<Option<Arrays<'_>>> {
        let (archives, tensors, named, positional) = Default::default();
        let mut all = Arrays { flags: self, archives, tensors, named, positional, has_names: false };
        for (file, path) in self.paths.iter().enumerate() {
            all.archives.push(None);
            if path.extension().is_some_and(|end| end == "npz") {
                let open = || anyhow::Ok(ZipArchive::new(File::open(path)?)?);
                let archive = open().with_context(|| format!("cannot read {}", path.display()))?;
                let list = if self.by_name { &mut all.named } else { &mut all.positional };
                list.extend((0..archive.len()).map(|member| {
                    let name = archive.name_for_index(member).unwrap_or_default();
                    Place::Member { file, member, name: name.strip_suffix(".npy").unwrap_or(name).into() }
                }));
                all.archives[file] = Some(archive);
                all.has_names |= self.by_name;
            } else if is_safetensors(path) {
                let more = Safetensors::open(path)?;
                let old: std::collections::HashSet<_> = all.tensors.shapes().map(|(name, _)| name).collect();
                let new = more.shapes().map(|(name, _)| name).filter(|name| !old.contains(name));
                all.named.extend(new.map(|name| Place::Tensor { file, name: name.into() }));
                (all.tensors, all.has_names) = (all.tensors.merge(more)?, true);
            } else {
                all.positional.push(Place::Npy(file));
            }
        }
        Ok((!self.paths.is_empty()).then_some(all))
    }
}

impl Arrays<'_> {
    fn keys(&self) -> Vec<&str> {
        self.named.iter().filter_map(Place::name).collect()
    }

    /// The number of arrays that are for these parameters.
    pub fn count(&self, names: &ParameterNames) -> Result<usize> {
        Ok(names.find(&self.keys())?.iter().flatten().count() + self.positional.len())
    }

    /// The array for each parameter. Where those without names make a number of full sets that `allows` accepts,
    /// there is a list for each set in turn.
    pub fn places(&self, names: &ParameterNames, allows: impl Fn(usize) -> bool) -> Result<Vec<Place>> {
        let (keys, given) = (self.keys(), self.positional.len());
        let found = names.find(&keys)?;
        let left = found.iter().filter(|key| key.is_none()).count();
        let sets = given.checked_div(left).filter(|&sets| sets > 0 && sets * left == given && allows(sets));
        if sets.is_none() {
            ensure!(self.has_names || left == given, "the module takes {left} arrays, but was given {given}");
            names.check_rest(&keys, &found, given)?;
        }
        let mut rest = self.positional.iter();
        let all = found.iter().cycle().take(found.len() * sets.unwrap_or(1));
        Ok(all
            .filter_map(|key| key.map_or_else(|| rest.next(), |key| self.named.get(key)))
            .cloned()
            .collect())
    }

    /// Warns if an array that goes by position is named for another parameter.
    pub fn warn_of_order(&self, names: &ParameterNames, places: &[Place]) {
        let members = places.iter().take(names.count()).enumerate();
        let members =
            members.filter(|(_, place)| matches!(place, Place::Member { .. }) && !self.flags.by_name);
        let (leaves, keys): (Vec<_>, Vec<_>) =
            members.filter_map(|(leaf, place)| Some((leaf, place.name()?))).unzip();
        let found = names.find(&keys).unwrap_or_default().into_iter().enumerate();
        let mut pairs = found.filter_map(|(named, key)| Some((named, leaves[key?])));
        if let Some((named, used)) = pairs.find(|(named, used)| named != used) {
            crate::note(format_args!(
                "warning: {} goes to {} by its position, but is named for {}: `--by-name` uses the names",
                self.show(&places[used]),
                names.show(used),
                names.show(named)
            ));
        }
    }

    fn show(&self, place: &Place) -> String {
        let (Place::Npy(file) | Place::Member { file, .. } | Place::Tensor { file, .. }) = place;
        let path = self.flags.paths[*file].display();
        match place.name() {
            Some(name) => format!("`{:.200}` of {path}", name.replace(char::is_control, "\u{fffd}")),
            None => path.to_string(),
        }
    }

    /// The array as its file has it. No more is unpacked than `wanted` can need.
    fn stored(&mut self, place: &Place, ty: ElementType, wanted: Option<&ArrayShape>) -> Result<Array> {
        let bytes = match *place {
            Place::Tensor { ref name, .. } => return Ok(self.tensors.array(name)?),
            Place::Npy(file) => std::fs::read(&self.flags.paths[file])?,
            Place::Member { file, member, .. } => {
                let file = self.archives[file].as_mut().context("it is no archive")?.by_index(member)?;
                let widest = if ty.is_complex() { 16 } else { 8 };
                let most = match wanted {
                    Some(wanted) => wanted.elements().saturating_mul(widest),
                    None => Limit::Fraction(0.5).bytes()?,
                };
                let (most, size, mut bytes) = (most as u64 + HEADER_BYTES, file.size(), Vec::new());
                let wanted = wanted.map_or("an array that fits in memory".into(), ArrayShape::to_string);
                ensure!(size <= most, "expected {wanted}, found a file of {size} bytes");
                file.take(most).read_to_end(&mut bytes)?;
                bytes
            }
        };
        Ok(Array::from_npy(&bytes, Some(ty))?)
    }

    /// The shape that an argument has, once it is narrowed to this type if it can be.
    pub fn shape(&mut self, argument: usize, place: &Place, ty: ElementType) -> Result<ArrayShape> {
        let array = self.stored(place, ty, None);
        let array = array.with_context(|| format!("argument {argument} ({})", self.show(place)))?;
        let found = array.shape();
        Ok(if narrow::applies(found.ty(), ty) { ArrayShape::new(ty, found.dims()) } else { found.clone() })
    }

    /// The value of an argument of this shape.
    pub fn read(&mut self, argument: usize, place: &Place, wanted: &ArrayShape) -> Result<Array> {
        let array = self.stored(place, wanted.ty(), Some(wanted)).and_then(|array| self.fit(array, wanted));
        array.with_context(|| format!("argument {argument} ({})", self.show(place)))
    }

    fn fit(&self, array: Array, wanted: &ArrayShape) -> Result<Array> {
        let (found, ty) = (array.shape(), wanted.ty());
        let fits = |(d, (&size, &bound)): (usize, (&usize, &usize))| {
            size == bound || size < bound && wanted.is_dynamic_dim(d)
        };
        let has_dims =
            found.rank() == wanted.rank() && found.dims().iter().zip(wanted.dims()).enumerate().all(fits);
        let is_wider = narrow::applies(found.ty(), ty);
        ensure!(has_dims && (is_wider || found.ty() == ty), "expected {wanted}, found {found}");
        ensure!(!is_wider || self.flags.narrow, "expected {wanted}, found {found}: `--narrow` converts it");
        if is_wider { narrow::convert(&array, ty) } else { Ok(array) }
    }
}
