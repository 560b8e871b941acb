//! The checks that every launch makes of its arguments.

use crate::launch::Share;
use crate::{Argument, Device, Donation, Executable, Parameter};
use phlox_shape::{ArrayShape, Error, Result, ensure};

/// Whether an array of the shape `found` is, or may turn out to be, one of the shape `wanted`.
pub(crate) fn may_fit(found: &ArrayShape, wanted: &ArrayShape) -> bool {
    let fits = |d: usize| match (found.is_dynamic_dim(d), wanted.is_dynamic_dim(d)) {
        (false, false) => found.dims()[d] == wanted.dims()[d],
        (false, true) => found.dims()[d] <= wanted.dims()[d],
        (true, false) => found.dims()[d] >= wanted.dims()[d],
        (true, true) => true,
    };
    found.ty() == wanted.ty() && found.rank() == wanted.rank() && (0..found.rank()).all(fits)
}

#[inline]
pub(crate) fn check_count(executable: &Executable, share: &Share) -> Result<()> {
    let (wanted, given) = (executable.parameters().len(), share.arguments.len());
    ensure!(wanted == given, "{} takes {wanted} arguments, but was given {given}", executable.name());
    Ok(())
}

/// Checks that an argument suits its parameter, and says whether it has the very same static shape.
#[inline]
pub(crate) fn check_argument(argument: Argument, parameter: &Parameter, device: &Device) -> Result<bool> {
    let (buffer, wanted) = (argument.buffer(), &parameter.shape);
    if buffer.device() != device {
        let whose = if buffer.device().shares_client(device) { "" } else { " of another client" };
        let place = buffer.device();
        return Err(Error::invalid(format!("it is on {place:?}{whose}, but the program runs on {device:?}")));
    }
    let is_exact = buffer.shape() == wanted && !wanted.is_dynamic();
    ensure!(is_exact || may_fit(buffer.shape(), wanted), "expected {wanted}, found {}", buffer.shape());
    ensure!(
        parameter.donation != Donation::Required || matches!(argument, Argument::Donate(_)),
        "it is updated in place, so it must be donated"
    );
    Ok(is_exact)
}
