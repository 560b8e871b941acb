//! Named values. Those made here point into their arguments, which must outlive them.

use phlox_client::shape::{Array, Error, Result};
use phlox_client::{Attribute, calls};
use phlox_pjrt_abi::pjrt::{Growing, NamedValue, Span, Value, ValueKind};

fn named(name: &str, kind: ValueKind, value: Value, count: usize) -> NamedValue {
    NamedValue { name: name.into(), kind, value, count, ..NamedValue::new() }
}

pub fn integers(name: &str, values: &[i64]) -> NamedValue {
    named(name, ValueKind::INTEGERS, Value { integers: values.as_ptr() }, values.len())
}

pub fn float(name: &str, value: f64) -> NamedValue {
    named(name, ValueKind::FLOAT, Value { float: value as f32 }, 1)
}

pub fn attributes(attributes: &[(String, Attribute)]) -> Vec<NamedValue> {
    let one = |(name, attribute): &(String, Attribute)| match attribute {
        Attribute::Text(text) => {
            Some(named(name, ValueKind::TEXT, Value { text: text.as_ptr() }, text.len()))
        }
        &Attribute::Integer(integer) => Some(named(name, ValueKind::INTEGER, Value { integer }, 1)),
        _ => None,
    };
    attributes.iter().filter_map(one).collect()
}

/// The name, and the value as text.
///
/// # Safety
/// `option` is as the API describes it.
pub unsafe fn read(option: &NamedValue) -> Result<(String, String)> {
    // SAFETY: the caller's promise, and the kind says which field is in use.
    unsafe {
        let name = String::from_utf8_lossy(option.name.get()).into_owned();
        let text = match option.kind {
            ValueKind::TEXT => {
                String::from_utf8_lossy(Span { start: option.value.text, count: option.count }.get())
                    .into_owned()
            }
            ValueKind::INTEGER => option.value.integer.to_string(),
            ValueKind::FLOAT => option.value.float.to_string(),
            ValueKind::BOOLEAN => (option.value.boolean != 0).to_string(),
            _ => return Err(Error::invalid(format!("the option `{name}` cannot be a list"))),
        };
        Ok((name, text))
    }
}

/// An option of an execution, as an FFI handler is given it.
///
/// # Safety
/// `option` is as the API describes it.
pub unsafe fn for_handlers(option: &NamedValue) -> Result<(String, calls::Attribute)> {
    use calls::Attribute::{self, Scalar};
    let NamedValue { name, kind, value, count, .. } = *option;
    // SAFETY: the caller's promise, and the kind says which field is in use.
    unsafe {
        let name = String::from_utf8_lossy(name.get()).into_owned();
        let value = match kind {
            ValueKind::TEXT => Attribute::String(Span { start: value.text, count }.get().to_vec()),
            ValueKind::INTEGER => Scalar(Array::from_slice([], &[value.integer])?),
            ValueKind::INTEGERS => {
                Attribute::Array(Array::from_slice([count], Span { start: value.integers, count }.get())?)
            }
            ValueKind::FLOAT => Scalar(Array::from_slice([], &[value.float])?),
            ValueKind::BOOLEAN => Scalar(Array::from_slice([], &[value.boolean != 0])?),
            _ => return Err(Error::invalid(format!("the option `{name}` is of an unknown kind"))),
        };
        Ok((name, value))
    }
}
