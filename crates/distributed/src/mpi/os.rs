//! The names of MPI's libraries on each operating system.

use std::ffi::CStr;

const APPLE: bool = cfg!(target_vendor = "apple");

pub(super) const MPICH: &[&CStr] =
    if APPLE { &[c"libmpi.12.dylib", c"libmpich.12.dylib"] } else { &[c"libmpi.so.12", c"libmpich.so.12"] };
pub(super) const OPEN_MPI: &[&CStr] = if APPLE { &[c"libmpi.40.dylib"] } else { &[c"libmpi.so.40"] };
/// Whichever is the system's choice.
pub(super) const ANY: &CStr = if APPLE { c"libmpi.dylib" } else { c"libmpi.so" };
