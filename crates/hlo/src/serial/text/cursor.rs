//! The lexical level. What a token is depends on its context, so there is no token stream.

use phlox_shape::{Error, Result};
use std::str::FromStr;

/// A place in the text. Each method skips the space and comments in front of what it reads.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text: text.trim_start_matches('\u{feff}'), at: 0 }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// Skips one comment. An unclosed one is left for the caller to trip over.
    fn comment(&mut self) -> bool {
        let length = match self.rest() {
            [b'/', b'/', ..] => Some(self.text[self.at..].find(['\n', '\r']).unwrap_or(self.rest().len())),
            [b'/', b'*', ..] => self.text[self.at + 2..].find("*/").map(|end| end + 4),
            _ => None,
        };
        self.at += length.unwrap_or(0);
        length.is_some()
    }

    /// The next byte, or `None` at the end.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.rest().first()? {
                byte if byte.is_ascii_whitespace() => self.at += 1,
                b'/' if self.comment() => {}
                byte => return Some(byte),
            }
        }
    }

    /// Adds the line and column of what comes next.
    pub fn locate(mut self, error: Error) -> Error {
        self.peek();
        let before = &self.text[..self.at];
        let line = before.rsplit('\n').next().unwrap_or_default();
        error.at(format_args!(
            "line {}, column {}",
            before.matches('\n').count() + 1,
            line.chars().count() + 1
        ))
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        self.locate(Error::invalid(message))
    }

    pub fn expected(mut self, what: &str) -> Error {
        if self.peek().is_none() {
            return self.error(format!("expected {what}, found the end of the text"));
        }
        let word = { self }.word();
        let length = word.len().clamp(1, 40);
        let found: String = self.text[self.at..].chars().take(length).flat_map(char::escape_debug).collect();
        self.error(format!("expected {what}, found `{found}`"))
    }

    /// Takes `symbol` if it comes next.
    pub fn eat(&mut self, symbol: &str) -> bool {
        let found = self.peek().is_some() && self.rest().starts_with(symbol.as_bytes());
        self.at += if found { symbol.len() } else { 0 };
        found
    }

    /// Takes `byte` if it comes next with no space in front.
    pub fn eat_adjacent(&mut self, byte: u8) -> bool {
        let found = self.rest().first() == Some(&byte);
        self.at += usize::from(found);
        found
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    /// Takes the ASCII characters that satisfy `keep`.
    pub fn take_while(&mut self, keep: impl Fn(u8) -> bool) -> &'a str {
        self.peek();
        let length = self.rest().iter().take_while(|&&byte| byte.is_ascii() && keep(byte)).count();
        self.at += length;
        &self.text[self.at - length..self.at]
    }

    /// Takes an identifier, which is empty if none comes next.
    pub fn word(&mut self) -> &'a str {
        self.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'))
    }

    /// Takes `keyword` if it is the next identifier.
    pub fn keyword(&mut self, keyword: &str) -> bool {
        let mut ahead = *self;
        let found = ahead.word() == keyword;
        *self = if found { ahead } else { *self };
        found
    }

    /// Takes an identifier that `lookup` knows.
    pub fn named<T>(&mut self, what: &str, lookup: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let start = *self;
        lookup(self.word()).ok_or_else(|| start.expected(what))
    }

    /// Takes a name, with or without its `%`.
    pub fn name(&mut self) -> Result<&'a str> {
        self.eat("%");
        self.named("a name", |word| (!word.is_empty()).then_some(word))
    }

    pub fn boolean(&mut self) -> Result<bool> {
        self.named("`true` or `false`", |word| word.parse().ok())
    }

    pub fn at_digit(&mut self) -> bool {
        self.peek().is_some_and(|byte| byte.is_ascii_digit())
    }

    pub fn integer<T: FromStr>(&mut self) -> Result<T> {
        let start = *self;
        let digits = self.take_while(|byte| byte.is_ascii_digit() || byte == b'-');
        digits.parse().map_err(|_| match digits.trim_start_matches('-') {
            "" => start.expected("an integer"),
            _ => start.error(format!("{digits:.40} is out of range here")),
        })
    }

    /// Takes a comma-separated list between two symbols.
    pub fn each(
        &mut self,
        open: &str,
        close: &str,
        item: &mut dyn FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return if self.eat(close) {
                    Ok(())
                } else {
                    Err(self.expected(&format!("`,` or `{close}`")))
                };
            }
        }
        Ok(())
    }

    /// Collects a comma-separated list between two symbols.
    pub fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.each(open, close, &mut |c| item(c).map(|item| items.push(item)))?;
        Ok(items)
    }

    /// Takes a list such as `{0,1}`.
    pub fn indices(&mut self) -> Result<Vec<usize>> {
        self.list("{", "}", Self::integer)
    }

    /// Takes a string in single or double quotes, and gives what lies between them.
    fn quoted(&mut self) -> Result<&'a [u8]> {
        let Some(quote @ (b'"' | b'\'')) = self.peek() else { return Err(self.expected("a string")) };
        let (rest, mut end) = (self.rest(), 1);
        while *rest.get(end).ok_or_else(|| self.error("this string is not closed"))? != quote {
            end += if rest[end] == b'\\' { 2 } else { 1 };
        }
        self.at += end + 1;
        Ok(&rest[1..end])
    }

    /// Takes a string with C's escapes, or a dictionary in braces, which stands for its own text.
    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        if self.peek() == Some(b'{') {
            return Ok(self.skip_value()?.into());
        }
        let start = *self;
        unescape(self.quoted()?).ok_or_else(|| start.error("this string has an invalid escape"))
    }

    pub fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    /// Takes an attribute's value without understanding it: all up to a space or comma outside brackets.
    pub fn skip_value(&mut self) -> Result<&'a str> {
        self.peek();
        let (start, mut depth) = (*self, 0usize);
        while let Some(&byte) = self.rest().first() {
            match byte {
                b'"' => {
                    self.quoted()?;
                    continue;
                }
                b'{' | b'(' | b'[' => depth += 1,
                b'}' | b')' | b']' | b',' | b'/' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => break,
                b'}' | b')' | b']' => depth -= 1,
                b'/' if self.comment() => continue,
                b'/' if self.rest().starts_with(b"/*") => {
                    return Err(self.error("this comment is not closed"));
                }
                _ => {}
            }
            self.at += 1;
        }
        match &self.text[start.at..self.at] {
            _ if depth > 0 => Err(start.error("a bracket in this value is not closed")),
            "" => Err(start.expected("a value")),
            value => Ok(value),
        }
    }

    /// Whether this cursor has come as far as `other`.
    pub fn reached(self, other: Self) -> bool {
        self.at >= other.at
    }
}

fn unescape(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(rest.len());
    let number = |rest: &mut &[u8], radix, most| {
        let length = rest.iter().take(most).take_while(|&&byte| char::from(byte).is_digit(radix)).count();
        u32::from_str_radix(str::from_utf8(rest.split_off(..length)?).ok()?, radix).ok()
    };
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'\\' {
            bytes.push(byte);
        } else if rest.first()?.is_ascii_digit() {
            bytes.push(number(&mut rest, 8, 3)?.try_into().ok()?);
        } else {
            match *rest.split_off_first()? {
                b'x' => bytes.push(number(&mut rest, 16, 2)? as u8),
                b'u' => bytes.extend(char::from_u32(number(&mut rest, 16, 4)?)?.to_string().bytes()),
                letter => bytes.push(
                    b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[b"abfnrtv\\'\"?".iter().position(|&l| l == letter)?],
                ),
            }
        }
    }
    Some(bytes)
}
