//! The tokens of MLIR text.

use super::Parser;
use crate::tree::{MAX_NESTING, too_deep};
use phlox_shape::{Error, Result};

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$.".contains(&byte)
}

/// The line and column of a byte.
pub fn place(text: &str, offset: usize) -> String {
    let before = &text.as_bytes()[..offset];
    let column = before.iter().rev().take_while(|&&byte| byte != b'\n').count();
    format!("line {}, column {}", before.iter().filter(|&&byte| byte == b'\n').count() + 1, column + 1)
}

impl<'a> Parser<'a> {
    /// What is left after any space and comments.
    pub(super) fn rest(&mut self) -> &'a str {
        loop {
            let rest = self.text[self.at..].trim_ascii_start();
            self.at = self.text.len() - rest.len();
            if !rest.starts_with("//") {
                return rest;
            }
            self.at += rest.find(['\n', '\r']).unwrap_or(rest.len());
        }
    }

    pub(super) fn peek(&mut self) -> Option<u8> {
        self.rest().bytes().next()
    }

    pub(super) fn sees(&mut self, token: &str) -> bool {
        let joined = |rest: &str| {
            token.bytes().next_back().is_some_and(in_word) && rest.bytes().next().is_some_and(in_word)
        };
        self.rest().strip_prefix(token).is_some_and(|rest| !joined(rest))
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let seen = self.sees(token);
        self.at += if seen { token.len() } else { 0 };
        seen
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub(super) fn expected(&mut self, what: &str) -> Error {
        let word = self.rest().chars().take_while(|c| !c.is_ascii_whitespace()).take(24);
        let visible =
            |c: char| if c.is_ascii_graphic() { c.to_string() } else { c.escape_debug().to_string() };
        let found: String = word.map(visible).collect();
        let found = if self.rest().is_empty() { "the end".to_owned() } else { format!("`{found}`") };
        Error::invalid(format!("expected {what}, found {found}"))
    }

    pub(super) fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().take_while(|&byte| byte.is_ascii() && accept(byte)).count();
        self.at += length;
        &rest[..length]
    }

    pub(super) fn word(&mut self) -> Result<&'a str> {
        Some(self.take_while(in_word)).filter(|word| !word.is_empty()).ok_or_else(|| self.expected("a name"))
    }

    /// The name after `%`, `^`, `#` or `!`.
    pub(super) fn name(&mut self, sigil: &str) -> Result<&'a str> {
        self.expect(sigil)?;
        Some(self.take_while(|byte| in_word(byte) || byte == b'-'))
            .filter(|name| !name.is_empty())
            .ok_or_else(|| self.expected("a name"))
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let start = self.at;
        self.take_while(|byte| byte.is_ascii_digit() || byte == b'-').parse().map_err(|_| {
            self.at = start;
            self.expected("an integer of 64 bits")
        })
    }

    /// The text of a number or boolean.
    pub(super) fn numeral(&mut self) -> Result<&'a str> {
        Some(self.take_while(|byte| in_word(byte) || byte == b'-' || byte == b'+'))
            .filter(|numeral| !numeral.is_empty())
            .ok_or_else(|| self.expected("a number"))
    }

    pub(super) fn string(&mut self) -> Result<Vec<u8>> {
        self.expect("\"")?;
        let (mut bytes, mut rest) = (Vec::new(), &self.text.as_bytes()[self.at..]);
        loop {
            let (byte, length) = match *rest {
                [] | [b'\n', ..] => return Err(Error::invalid("the string does not end")),
                [b'"', ..] => break,
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
                [b'\\', high, low, ..] => (hex_byte(high, low)?, 3),
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        self.at = self.text.len() - rest.len() + 1;
        Ok(bytes)
    }

    /// A bare or quoted name.
    pub(super) fn key(&mut self) -> Result<String> {
        if self.sees("\"") {
            Ok(String::from_utf8_lossy(&self.string()?).into_owned())
        } else {
            self.word().map(String::from)
        }
    }

    /// Items separated by commas, between two brackets.
    pub(super) fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Passes over an opening bracket and everything up to its partner.
    pub(super) fn skip_brackets(&mut self) -> Result<()> {
        let mut depth = 0usize;
        loop {
            match self.rest().chars().next() {
                None => return Err(self.expected("a closing bracket")),
                Some('"') => drop(self.string()?),
                Some('-') if self.eat("->") => {}
                Some(c) => {
                    depth += usize::from("<([{".contains(c));
                    depth = depth.saturating_sub(usize::from(">)]}".contains(c)));
                    self.at += c.len_utf8();
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Parses one level further in.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(too_deep());
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }
}

pub(super) fn hex_byte(high: u8, low: u8) -> Result<u8> {
    let digits = char::from(high).to_digit(16).zip(char::from(low).to_digit(16));
    digits
        .map(|(high, low)| (high << 4 | low) as u8)
        .ok_or_else(|| Error::invalid("expected two hexadecimal digits"))
}
