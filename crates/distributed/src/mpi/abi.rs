//! What differs between the two families of MPI libraries.

use std::ffi::{CStr, c_int};

/// MPICH's handles are `int`s, and Open MPI's are pointers. One word stands for both: an argument takes a whole
/// register or stack slot either way, and an `int` that is written to a zeroed word is its low half.
pub(super) type Handle = usize;
const _: () = assert!(cfg!(target_endian = "little"));

/// Room for either `MPI_Status`.
#[derive(Default)]
#[repr(C, align(8))]
pub(super) struct Status(pub [c_int; 6]);

/// A handle that the standard names.
#[derive(Clone, Copy)]
pub(super) enum Predefined {
    Number(Handle),
    AddressOf(&'static CStr),
}

pub(super) struct Abi {
    /// How the libraries that have it describe themselves. The first gives it its name.
    pub family: &'static [&'static str],
    pub files: &'static [&'static CStr],
    pub comm_world: Predefined,
    pub comm_self: Predefined,
    pub byte: Predefined,
    pub errors_return: Predefined,
    pub tag_ub: c_int,
    pub any_source: c_int,
    /// The place of `MPI_SOURCE` in a [`Status`].
    pub status_source: usize,
}

pub(super) const MPICH: Abi = Abi {
    family: &["MPICH", "MVAPICH", "Intel(R) MPI"],
    files: super::os::MPICH,
    comm_world: Predefined::Number(0x4400_0000),
    comm_self: Predefined::Number(0x4400_0001),
    byte: Predefined::Number(0x4c00_010d),
    errors_return: Predefined::Number(0x5400_0001),
    tag_ub: 0x6440_0001,
    any_source: -2,
    status_source: 2,
};

pub(super) const OPEN_MPI: Abi = Abi {
    family: &["Open MPI"],
    files: super::os::OPEN_MPI,
    comm_world: Predefined::AddressOf(c"ompi_mpi_comm_world"),
    comm_self: Predefined::AddressOf(c"ompi_mpi_comm_self"),
    byte: Predefined::AddressOf(c"ompi_mpi_byte"),
    errors_return: Predefined::AddressOf(c"ompi_mpi_errors_return"),
    tag_ub: 0,
    any_source: -1,
    status_source: 0,
};

pub(super) const THREAD_MULTIPLE: c_int = 3;
/// The larger of the two families' limits.
pub(super) const MAX_ERROR_STRING: usize = 512;
pub(super) const MAX_LIBRARY_VERSION_STRING: usize = 8192;
