//! Ties together the shares of a run whose devices trade arrays.

use super::Runtime;
use crate::Executable;
use crate::executable::State;
use crate::launch::Share;
use phlox_executor::HostCall;
use phlox_executor::exchange::{Rendezvous, pattern};
use phlox_shape::{Error, ErrorKind, Result};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

/// A client's launches so far.
#[derive(Default)]
pub(crate) struct Launches {
    pub(super) count: u64,
    /// Oldest first.
    open: Vec<Open>,
}

/// A run that some of this process's devices have not been launched for.
struct Open {
    executable: Weak<State>,
    launch_id: Option<u32>,
    /// The places of those that have.
    launched: Vec<usize>,
    run: Run,
}

#[derive(Clone)]
pub(super) struct Run {
    rendezvous: Arc<Rendezvous>,
    /// The count of launches at its first share.
    pub turn: u64,
}

/// A device's place in a run. The others learn that it has ended when this is dropped.
pub(super) struct Seat {
    rendezvous: Arc<Rendezvous>,
    place: usize,
    outcome: Option<Result<()>>,
}

/// Whether a launch has all of this process's shares of its run.
pub(super) fn is_whole(executable: &Executable, shares: &[Share]) -> bool {
    shares.len() >= executable.addressable_devices().len()
}

impl Launches {
    fn find(&self, executable: &Executable, shares: &[Share], launch_id: Option<u32>) -> Option<usize> {
        let awaits_it = |open: &Open| {
            open.executable.as_ptr() == Arc::as_ptr(&executable.0)
                && open.launch_id == launch_id
                && !open.launched.contains(&shares[0].place)
        };
        if is_whole(executable, shares) { None } else { self.open.iter().position(awaits_it) }
    }

    /// Whether a launch would be the first of its run.
    pub(super) fn begins(&self, executable: &Executable, shares: &[Share], launch_id: Option<u32>) -> bool {
        self.find(executable, shares, launch_id).is_none()
    }

    fn begin(&self, executable: &Executable, first: &Share, launch_id: Option<u32>) -> Run {
        let ids =
            executable.assignment().map_or_else(|| vec![first.device.id()], |all| all.devices().to_vec());
        let Runtime { cluster, collective_timeout, .. } = first.device.runtime();
        let transport =
            cluster.as_ref().and_then(|cluster| cluster.begin(&ids, launch_id, pattern(executable.loaded())));
        let rendezvous = Rendezvous::new(ids, *collective_timeout, transport);
        Run { rendezvous: Arc::new(rendezvous), turn: self.count }
    }

    /// The run of a launch, and whether this process has now launched all of its shares.
    pub(super) fn join(
        &mut self,
        executable: &Executable,
        shares: &[Share],
        launch_id: Option<u32>,
    ) -> (Run, bool) {
        if is_whole(executable, shares) {
            return (self.begin(executable, &shares[0], launch_id), true);
        }
        self.open.retain(|open| open.executable.strong_count() > 0);
        let i = self.find(executable, shares, launch_id).unwrap_or_else(|| {
            let (run, executable) =
                (self.begin(executable, &shares[0], launch_id), Arc::downgrade(&executable.0));
            self.open.push(Open { executable, launch_id, launched: Vec::new(), run });
            self.open.len() - 1
        });
        self.open[i].launched.push(shares[0].place);
        if self.open[i].launched.len() < executable.addressable_devices().len() {
            (self.open[i].run.clone(), false)
        } else {
            (self.open.remove(i).run, true)
        }
    }
}

impl Run {
    pub fn seat(&self, place: usize) -> Seat {
        Seat { rendezvous: self.rendezvous.clone(), place, outcome: None }
    }
}

impl Seat {
    pub fn exchange(&self, call: &HostCall, stop: &AtomicBool) -> Result<()> {
        // SAFETY: only the executor makes a call, and a run gives each of its places to one launch.
        unsafe { self.rendezvous.exchange(self.place, call, stop) }
    }

    pub fn leave(mut self, outcome: Result<()>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let abandoned = || Err(Error::new(ErrorKind::Cancelled, "the work was abandoned"));
        self.rendezvous.leave(self.place, self.outcome.take().unwrap_or_else(abandoned).err().as_ref());
    }
}
