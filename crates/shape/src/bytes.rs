//! Read-only bytes that arrays, feeds and programs share.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::panic::RefUnwindSafe;
use std::sync::Arc;

type File = Arc<dyn AsRef<[u8]> + Send + Sync + RefUnwindSafe>;

enum Store {
    Heap(Vec<u8>),
    Mapped(File, Range<usize>),
}

/// Bytes on the heap or in a mapped file. Clones share them, and equality compares them.
#[derive(Clone)]
pub struct SharedBytes(Arc<Store>);

impl SharedBytes {
    /// A part of a mapped file, if the file has it.
    pub fn mapped(file: File, range: Range<usize>) -> Option<Self> {
        (*file).as_ref().get(range.clone())?;
        Some(Self(Arc::new(Store::Mapped(file, range))))
    }

    /// Whether they are a part of a mapped file.
    pub fn is_mapped(&self) -> bool {
        matches!(*self.0, Store::Mapped(..))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Store::Heap(bytes) => bytes,
            Store::Mapped(file, range) => &(**file).as_ref()[range.clone()],
        }
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Store::Heap(bytes)))
    }
}

impl Default for SharedBytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl PartialEq for SharedBytes {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}

impl Eq for SharedBytes {}

impl Hash for SharedBytes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl std::fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (**self).fmt(f)
    }
}

impl Serialize for SharedBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SharedBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from)
    }
}
