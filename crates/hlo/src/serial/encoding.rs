//! Turns a file's bytes into text, for every reader.

use std::borrow::Cow;

/// UTF-8, or whatever a byte order mark says: Windows shells write UTF-16. Malformed bytes become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
