//! The error type of every Phlox library.

use std::fmt;

/// What went wrong, and so whose fault it is. These mirror PJRT's status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is malformed or inconsistent.
    InvalidArgument,
    /// The input is valid, but Phlox does not support it.
    Unimplemented,
    /// A limit on memory, size or nesting was reached.
    ResourceExhausted,
    /// An object is in the wrong state for the call.
    FailedPrecondition,
    /// Something named does not exist.
    NotFound,
    /// The work was cancelled.
    Cancelled,
    /// A wait timed out.
    DeadlineExceeded,
    /// Foreign code or the operating system failed.
    Unknown,
    /// A bug in Phlox.
    Internal,
}

/// The status codes that PJRT and the FFI share.
const CODES: [(ErrorKind, i32); 9] = [
    (ErrorKind::Cancelled, 1),
    (ErrorKind::Unknown, 2),
    (ErrorKind::InvalidArgument, 3),
    (ErrorKind::DeadlineExceeded, 4),
    (ErrorKind::NotFound, 5),
    (ErrorKind::ResourceExhausted, 8),
    (ErrorKind::FailedPrecondition, 9),
    (ErrorKind::Unimplemented, 12),
    (ErrorKind::Internal, 13),
];

#[doc(hidden)]
impl ErrorKind {
    /// The status code.
    pub fn code(self) -> i32 {
        CODES.iter().find(|pair| pair.0 == self).map_or(2, |pair| pair.1)
    }

    /// The kind that [`ErrorKind::code`] gave a code for.
    pub fn from_code(code: i32) -> Self {
        CODES.iter().find(|pair| pair.1 == code).map_or(Self::Unknown, |pair| pair.0)
    }

    /// The kind of a code that foreign code returned. Its internal errors are no bugs of Phlox's.
    pub fn from_foreign_code(code: i32) -> Self {
        Some(Self::from_code(code)).filter(|&kind| kind != Self::Internal).unwrap_or(Self::Unknown)
    }
}

/// A failure, with a message that names its cause and place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// A result whose error is Phlox's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The input is malformed or inconsistent.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// The input is valid, but not supported.
    pub fn unimplemented(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unimplemented, message)
    }

    /// A limit was reached.
    pub fn exhausted(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ResourceExhausted, message)
    }

    /// A bug in Phlox.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Puts `place` in front of the message.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { kind: self.kind, message: format!("{place}: {}", self.message) }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The place and the cause.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind == ErrorKind::Internal {
            f.write_str("internal error (a bug in Phlox): ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an [`ErrorKind::InvalidArgument`] error with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::invalid(format!($($message)+)));
        }
    }};
}
