//! The line of the user's program that asks for each op.

use super::Builder;
use crate::Info;
use phlox_shape::Error;
use std::{
    cell::{Cell, RefCell},
    panic::Location,
    sync::Arc,
};

#[derive(Clone)]
pub(super) struct Places {
    is_on: Cell<bool>,
    latest: Cell<Option<&'static Location<'static>>>,
    /// The builder's info with the latest place in it, which that line's instructions share.
    marked: RefCell<Option<Arc<Info>>>,
}

impl Places {
    pub fn new(is_on: bool) -> Self {
        Self { is_on: Cell::new(is_on), latest: Cell::new(None), marked: RefCell::new(None) }
    }

    /// Remembers the caller. `#[track_caller]` does not reach through closures, so a call that seems to come from
    /// this folder, or from Rust's own shim for a function, keeps the place that was noted before it.
    #[track_caller]
    pub fn note(&self) {
        if !self.is_on.get() {
            return;
        }
        let caller = Location::caller();
        let is_ours = caller.file().contains(file!().trim_end_matches("place.rs"))
            || caller.file().ends_with("core/src/ops/function.rs");
        let line = |place: &'static Location| (place.line(), place.file());
        if !is_ours && self.latest.replace(Some(caller)).map(line) != Some(line(caller)) {
            self.forget_info();
        }
    }

    pub fn forget_info(&self) {
        self.marked.take();
    }

    fn current(&self) -> Option<&'static Location<'static>> {
        self.latest.get().filter(|_| self.is_on.get())
    }

    /// `info` with the place, unless it has its own.
    pub fn mark(&self, info: &Arc<Info>) -> Arc<Info> {
        let Some(place) = self.current().filter(|_| info.metadata.source_file.is_empty()) else {
            return info.clone();
        };
        let mark = || {
            let mut info = Info::clone(info);
            (info.metadata.source_file, info.metadata.source_line) = (place.file().into(), place.line());
            Arc::new(info)
        };
        self.marked.borrow_mut().get_or_insert_with(mark).clone()
    }

    pub fn locate(&self, error: Error) -> Error {
        match self.current() {
            Some(place) => error.at(format_args!("{}:{}", place.file(), place.line())),
            None => error,
        }
    }
}

impl Builder<'_> {
    /// Gives what `build` adds exactly `info`, and no Rust line.
    #[doc(hidden)]
    pub fn with_info<T>(&self, info: Arc<Info>, build: impl FnOnce() -> T) -> T {
        let (before, was_on) = (self.info.replace(info), self.places.is_on.replace(false));
        let built = build();
        self.set_info(before);
        self.places.is_on.set(was_on);
        built
    }

    /// The info that an op of the caller's would get.
    #[doc(hidden)]
    #[track_caller]
    pub fn info(&self) -> Arc<Info> {
        self.places.note();
        self.places.mark(&self.info.borrow())
    }
}
