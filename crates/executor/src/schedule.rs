//! Shares work among threads: the pieces of one step, and the independent steps of one block.

use crate::graph::Graph;
use crate::loaded::Step;
use crate::pool::{Backoff, Deal, Draw, Driven, Hand, Job, Pieces, Ready};
use crate::run::{Run, message};
use phlox_kernels::FloatMode;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The least work in a run that is worth waking other threads for.
pub(crate) const WAKE_NS: u64 = 25_000;

impl<'a> Run<'a> {
    /// How many threads may share a step.
    pub fn threads(&self) -> usize {
        let width = if self.is_alone { 1 } else { self.width };
        self.within.map_or(width, |tiles| tiles.threads_each(width))
    }

    /// The run's team, unless it does better alone.
    fn team(&self) -> Option<&'a Driven> {
        let pool = self.launch.pool;
        (self.wakes || self.team.get().is_some() || pool.is_awake())
            .then(|| self.team.get_or_init(|| pool.drive(self.width)))
    }

    /// Calls `task` once for each number below `tasks`.
    pub fn for_each(&self, step: &Step, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.deal(step, tasks, task, false);
    }

    /// As [`Self::for_each`]. If the tasks `are_tiles`, they are long, and may share steps of their own.
    pub fn deal(&self, step: &Step, tasks: usize, task: &(dyn Fn(usize) + Sync), are_tiles: bool) {
        let threads = if tasks > 1 && u32::try_from(tasks).is_ok() { self.threads() } else { 1 };
        let is_for_all = self.within.is_some();
        let is_shared = match self.launch.rehearsal {
            _ if threads < 2 => false,
            Some(rehearsal) => {
                self.wakes && rehearsal.deal(step, tasks, task, (threads, is_for_all), are_tiles)
            }
            None => self.team().is_some_and(|team| {
                let deal = Deal::new(tasks as u32, threads, (team.seat(), self.width), is_for_all);
                // Within a tile this thread holds scratch, and should not take up another tile on top of it.
                self.share(team, step, &deal, task, are_tiles && !is_for_all)
            }),
        };
        if !is_shared {
            (0..tasks).for_each(task);
        }
    }

    fn share(
        &self,
        team: &Driven,
        step: &Step,
        deal: &Deal,
        task: &(dyn Fn(usize) + Sync),
        helps: bool,
    ) -> bool {
        // What the other threads need is copied, so that they fetch few of this one's cache lines.
        let (keep_denormals, is_observed, panic) =
            (self.loaded.keep_denormals, self.launch.observer.is_some(), &OnceLock::new());
        let job = move |pieces: &mut Pieces| {
            let _mode = FloatMode::enter(keep_denormals);
            let work = AssertUnwindSafe(|| match is_observed && team.seat() != deal.dealer {
                true => self.observed(step, true, || pieces.for_each(task)),
                false => pieces.for_each(task),
            });
            if let Err(payload) = catch_unwind(work) {
                panic.get_or_init(|| message(&*payload).to_owned());
                // A job leaves nothing in a hand, since there may be no other thread to take it.
                pieces.for_each(drop);
            }
        };
        let call = || team.want(if deal.is_for_all { self.width } else { deal.seats.end });
        let is_shared = team.share(deal, &(&job as Job), helps, call);
        panic.get().map_or(is_shared, |message| resume_unwind(Box::new(message.clone())))
    }

    /// Whether a step holds a host op that must run in its turn, on the thread that drives the run.
    pub fn is_pinned(&self, step: &Step) -> bool {
        step.hosts.clone().any(|number| self.launch.self_contained.get(number) != Some(&true))
    }

    /// Runs each step once those before it in the graph have finished. It gives `false`, having done nothing, if the
    /// steps should run in turn.
    pub fn side_by_side(&self, steps: &[Step], graph: &Graph) -> bool {
        let threads = self.threads();
        if threads < 2 || !self.wakes || !graph.pays(steps, threads) {
            return false;
        }
        if let Some(rehearsal) = self.launch.rehearsal {
            return rehearsal.side_by_side(graph, steps, |step| self.is_pinned(step), |step| self.step(step));
        }
        let Some(team) = self.team() else { return false };
        let pinned = Vec::from_iter((0..steps.len()).filter(|&step| self.is_pinned(&steps[step])));
        let (ready, pinned_done, hand) =
            (Ready::new(&graph.waits), AtomicUsize::new(0), OnceLock::<&Hand>::new());
        let next_pinned =
            || pinned.get(pinned_done.load(Relaxed)).copied().filter(|&step| ready.can_start(step));
        // Each piece of the hand stands for one step that is on offer.
        let announce = |count: u32| {
            if let Some(hand) = hand.get().filter(|_| count > 0) {
                // SAFETY: this is called only by the dealer, and by threads that hold a piece.
                team.want(unsafe { hand.add(count) } as usize + usize::from(!pinned.is_empty()));
            }
        };
        let offer = |step: usize| {
            let is_offered = !self.is_pinned(&steps[step]);
            is_offered.then(|| ready.offer(step)).is_some()
        };
        // A run that is stopping passes through its steps, so that the block ends as it always does.
        let run = |step: usize| {
            if !self.is_stopping() {
                self.guarded(|| self.step(&steps[step]));
            }
            let successors = graph.successors[step].iter().map(|&next| next as usize);
            successors.filter(|&next| ready.release(next) && offer(next)).count() as u32
        };
        let job = |pieces: &mut Pieces| {
            let _mode = FloatMode::enter(self.loaded.keep_denormals);
            let is_driver = !pinned.is_empty() && team.seat() == 0;
            let is_called_away = || is_driver && next_pinned().is_some();
            while (pieces.is_in_batch() || !is_called_away()) && pieces.next().is_some() {
                // A chain of steps stays on one thread, with its data.
                let mut offered = run(ready.take());
                while offered > 0 && !is_called_away() {
                    announce(offered - 1);
                    offered = run(ready.take());
                }
                announce(offered);
            }
        };
        let job: Job = &job;
        let Some(dealer) = team.dealer_of_steps() else { return false };
        let (hand, seat) = (*hand.get_or_init(|| &dealer.hands()[0]), team.seat());
        // SAFETY: the deck is this thread's, and the dealer, which waits for it, is dropped before the job.
        unsafe { hand.deal(&job, 0..0) };
        announce((0..steps.len()).filter(|&step| graph.waits[step] == 0 && offer(step)).count() as u32);
        let (mut backoff, mut turn) = (Backoff::default(), 0);
        while pinned_done.load(Relaxed) < pinned.len() || !hand.is_finished() {
            turn += 1;
            if let Some(step) = next_pinned() {
                announce(run(step));
                pinned_done.fetch_add(1, Relaxed);
            // A step of an outer block might take long, and this block would wait for it.
            } else if !(team.play_own(seat) || hand.play(Draw::Single) || team.steal(seat, turn)) {
                backoff.wait();
                continue;
            }
            (backoff, turn) = (Backoff::default(), 0);
        }
        true
    }
}
