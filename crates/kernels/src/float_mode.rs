//! The thread's floating-point mode.

use crate::arch::float_mode as register;

/// Rounds to nearest with exceptions masked, and puts the thread's own mode back when dropped.
pub struct FloatMode {
    before: u32,
    changed: bool,
}

impl FloatMode {
    /// Sets the mode, in which denormals are flushed unless they are to be kept.
    #[inline]
    pub fn enter(keep_denormals: bool) -> Self {
        let (before, wanted) =
            (register::get(), register::IEEE | if keep_denormals { 0 } else { register::FLUSH });
        let changed = before & !register::FLAGS != wanted;
        if changed {
            register::set(wanted | before & register::FLAGS);
        }
        Self { before, changed }
    }
}

impl Drop for FloatMode {
    #[inline]
    fn drop(&mut self) {
        if self.changed {
            register::set(self.before);
        }
    }
}
