//! Events.

use crate::boundary::{Handle, Shared, outcome};
use crate::fork;
use phlox_client::Event;
use phlox_client::shape::Error;
use phlox_pjrt_abi::pjrt::{self as abi, Api};
use std::borrow::Cow;

impl Handle<abi::Event> for Event {}

/// The event, or a failed one if nothing is left to end it.
#[inline]
fn live(event: &Event) -> Cow<'_, Event> {
    match fork::check() {
        Err(error) if !event.is_done() => Cow::Owned(Event::failed(error)),
        _ => Cow::Borrowed(event),
    }
}

pub fn add(api: &mut Api) {
    destructor!(api.event_destroy, Event, event);
    methods!(api, |event: Event, a| {
        event_is_ready => a.ready = live(event).is_done(),
        event_error => live(event).wait()?,
        event_await => live(event).wait()?,
        event_on_ready => {
            let callback = a.callback.ok_or_else(|| Error::invalid("the callback is null"))?;
            let argument = Shared(a.argument);
            // The callback may destroy the handle, even before this returns.
            let event = live(event).into_owned();
            // SAFETY: the contract.
            event.on_done(move |result| unsafe { callback(outcome(result), argument.get()) });
        },
    });
}
