//! Foreign objects, and the numbers of their types.

use super::Deleter;
use crate::{Attributes, lock};
use phlox_shape::{Error, ErrorKind, Result, ensure};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

/// A framework numbers its own types from 1, and may pass those numbers without registering them.
const FIRST_ID: i64 = 1 << 32;

/// A library keeps each number in a static variable, so one table must serve the whole process.
static TYPES: Mutex<BTreeMap<String, (i64, Option<Deleter>)>> = Mutex::new(BTreeMap::new());

/// Declares a type of state or user data, and gives its number: `id`, or a new one if that is `None`.
/// Declaring a name again gives the same number.
///
/// # Safety
/// `deleter` frees an object of the type on any thread, and stays loaded.
pub unsafe fn register_type(name: &str, id: Option<i64>, deleter: Option<Deleter>) -> Result<i64> {
    let mut types = lock(&TYPES);
    if let Some(&(known, _)) = types.get(name) {
        ensure!(id.is_none_or(|id| id == known), "the type `{name}` already has the number {known}");
        return Ok(known);
    }
    let taken = |id: i64| types.values().any(|&(other, _)| other == id);
    let id = id.or_else(|| (FIRST_ID..).find(|&id| !taken(id))).unwrap_or(FIRST_ID);
    ensure!(!taken(id), "the type `{name}` cannot have the number {id}, which is taken");
    types.insert(name.to_owned(), (id, deleter));
    Ok(id)
}

fn unknown(message: String) -> Error {
    Error::new(ErrorKind::NotFound, message)
}

/// An object that a handler made, and that is freed with this.
pub(super) struct State {
    pub id: i64,
    pub object: *mut c_void,
    deleter: Option<Deleter>,
}

// SAFETY: the interface lets a host use and free state on any thread.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

impl State {
    /// # Safety
    /// `object` has the type `id`, and nothing else frees it.
    pub unsafe fn new(id: i64, object: *mut c_void) -> Result<Self> {
        let found = lock(&TYPES).values().find(|&&(known, _)| known == id).copied();
        let (_, deleter) =
            found.ok_or_else(|| unknown(format!("the state's type, {id}, is not registered")))?;
        Ok(Self { id, object, deleter })
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: the promises of `State::new` and `register_type`.
            unsafe { deleter(self.object) }
        }
    }
}

/// What an execution lends to its handlers: foreign objects, by the numbers of their types, and options. Pass it as
/// the execution's [`user_data`](crate::Context::user_data).
#[derive(Clone, Debug, Default)]
pub struct UserData {
    objects: BTreeMap<i64, *mut c_void>,
    pub(super) options: Attributes,
}

// SAFETY: the promise of `insert`.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    /// Adds the object of one type.
    ///
    /// # Safety
    /// `object` has the type `id`, can be used on any thread, and outlives each execution that gets it.
    pub unsafe fn insert(&mut self, id: i64, object: *mut c_void) -> Result<()> {
        ensure!(!self.objects.contains_key(&id), "there is already user data of type {id}");
        self.objects.insert(id, object);
        Ok(())
    }

    /// Sets the options of the execution, which a handler reads as `ffi::CustomOptions`.
    pub fn set_options(&mut self, options: Attributes) {
        self.options = options;
    }

    /// The object of one type.
    pub fn get(&self, id: i64) -> Result<*mut c_void> {
        self.objects
            .get(&id)
            .copied()
            .ok_or_else(|| unknown(format!("the execution has no user data of type {id}")))
    }

    /// Each type's number and object.
    pub fn iter(&self) -> impl Iterator<Item = (i64, *mut c_void)> {
        self.objects.iter().map(|(&id, &object)| (id, object))
    }
}
