//! The functions that generated code may call. They are the same on every system, so results are too.

use libm::{fmod, lgamma, pow, tan};
use phlox_shape::digamma;

/// Defines `phlox_NAME_f32` and `_f64`, which replace each `x[i]` with `NAME(x[i], y[i])`, computed in f64.
macro_rules! lane_wise {
    ($name:expr, $($function:ident($($y:ident)?))+) => {
        match $name {
            $(
                concat!("phlox_", stringify!($function), "_f32") => each_lane!(f32, $function($($y)?)),
                concat!("phlox_", stringify!($function), "_f64") => each_lane!(f64, $function($($y)?)),
            )+
            _ => return None,
        }
    };
}

macro_rules! each_lane {
    ($float:ident, $function:ident($($y:ident)?)) => {{
        unsafe extern "C" fn each(x: *mut $float, _y: *const $float, lanes: usize) {
            for i in 0..lanes {
                // SAFETY: generated code passes arrays of this many lanes.
                unsafe {
                    $(let $y = _y.add(i).read();)?
                    x.add(i).write($function(x.add(i).read().into() $(, $y.into())?) as $float);
                }
            }
        }
        each as *const ()
    }};
}

/// What LLVM calls where the instruction set lacks an operation.
macro_rules! scalar {
    ($float:ident, $function:ident($($arg:ident),+)) => {{
        extern "C" fn call($($arg: $float),+) -> $float {
            libm::$function($($arg),+)
        }
        call as *const ()
    }};
}

unsafe extern "C" fn sines<T: phlox_kernels::Angle, const COSINES: bool>(
    x: *mut T,
    _: *const T,
    lanes: usize,
) {
    // SAFETY: generated code passes an array of this many lanes.
    phlox_kernels::sines(unsafe { std::slice::from_raw_parts_mut(x, lanes) }, COSINES);
}

pub(super) fn address(name: &str) -> Option<usize> {
    let function = match name {
        "memcpy" => libc::memcpy as *const (),
        "memmove" => libc::memmove as *const (),
        "memset" => libc::memset as *const (),
        "ceilf" => scalar!(f32, ceilf(x)),
        "ceil" => scalar!(f64, ceil(x)),
        "floorf" => scalar!(f32, floorf(x)),
        "floor" => scalar!(f64, floor(x)),
        "truncf" => scalar!(f32, truncf(x)),
        "trunc" => scalar!(f64, trunc(x)),
        "roundevenf" => scalar!(f32, roundevenf(x)),
        "roundeven" => scalar!(f64, roundeven(x)),
        "fmaf" => scalar!(f32, fmaf(x, y, z)),
        "fma" => scalar!(f64, fma(x, y, z)),
        "phlox_sin_f32" => sines::<f32, false> as *const (),
        "phlox_sin_f64" => sines::<f64, false> as *const (),
        "phlox_cos_f32" => sines::<f32, true> as *const (),
        "phlox_cos_f64" => sines::<f64, true> as *const (),
        _ => lane_wise!(name, digamma() fmod(y) lgamma() pow(y) tan()),
    };
    Some(function.expose_provenance())
}
