//! Locations, and the aliases that usually define them at the end of the file.

use super::Parser;
use crate::tree::Location;
use phlox_shape::{Error, Result};
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Clone)]
pub enum Alias {
    /// Where its definition starts.
    Unread(usize),
    Read(Rc<Location>),
}

/// No string spans lines, so a line that starts with `#name =` is a definition.
pub fn find_aliases(text: &str) -> FxHashMap<&str, Alias> {
    let (mut aliases, mut start) = (FxHashMap::default(), 0);
    for line in text.split_inclusive(['\n', '\r']) {
        if let Some((name, _)) =
            line.trim_ascii_start().strip_prefix('#').and_then(|rest| rest.split_once('='))
        {
            aliases.insert(name.trim_ascii_end(), Alias::Unread(start + line.find('=').unwrap_or(0) + 1));
        }
        start += line.len();
    }
    aliases
}

impl Parser<'_> {
    /// `loc(...)`, if it is there.
    pub(super) fn trailing_location(&mut self) -> Result<Rc<Location>> {
        if !self.eat("loc") {
            return Ok(Rc::default());
        }
        self.expect("(")?;
        let location = self.location()?;
        self.expect(")").map(|()| location)
    }

    fn location(&mut self) -> Result<Rc<Location>> {
        self.nested(|p| {
            if p.sees("#") {
                p.aliased_location()
            } else if p.eat("unknown") {
                Ok(Rc::default())
            } else if p.eat("callsite") {
                // Callers past the limit of nesting are left out, so that their chain may be of any length.
                p.rest();
                let open = p.at;
                p.expect("(")?;
                let callee = p.location()?.called_from(|| p.eat("at").then(|| p.location().ok())?);
                p.at = open;
                p.skip_brackets().map(|()| callee)
            } else if p.eat("fused") {
                if p.sees("<") {
                    p.skip_brackets()?;
                }
                let parts = p.list("[", "]", Self::location)?;
                Ok(Rc::new(parts.iter().fold(Location::default(), |a, b| a.fused(b))))
            } else {
                p.named_location().map(Rc::new)
            }
        })
    }

    fn aliased_location(&mut self) -> Result<Rc<Location>> {
        let name = self.name("#")?;
        match self.locations.get(name).cloned() {
            None => Err(Error::invalid(format!("#{name} is not defined"))),
            Some(Alias::Read(location)) => Ok(location),
            Some(Alias::Unread(definition)) => {
                let here = std::mem::replace(&mut self.at, definition);
                let location = self.trailing_location()?;
                self.at = here;
                self.locations.insert(name, Alias::Read(location.clone()));
                Ok(location)
            }
        }
    }

    /// `"file":line:column to ...`, `"name"(location)` or `"name"`.
    fn named_location(&mut self) -> Result<Location> {
        let name = String::from_utf8_lossy(&self.string()?).into_owned();
        if self.eat(":") {
            let line = self.integer()?;
            self.take_while(|byte| byte.is_ascii_digit() || b": to".contains(&byte));
            Ok(Location::line(&name, line as u64))
        } else if self.eat("(") {
            let location = self.location()?.named(&name);
            self.expect(")").map(|()| location)
        } else {
            Ok(Location::default().named(&name))
        }
    }
}
