//! The pool's hand-offs under loom, which tries the orders of their threads and the stale values that their loads may
//! give. Its cells fail a test if two accesses to one are not ordered, and so stand for arrays and for a job's frame.
#![allow(dead_code)]

#[path = "../src/pool/hand.rs"]
mod hand;
#[path = "../src/pool/ready.rs"]
mod ready;
#[path = "../src/pool/roster.rs"]
mod roster;
#[path = "../src/pool/team.rs"]
mod team;

mod sync {
    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};
    pub use loom::sync::{Condvar, Mutex, MutexGuard};
}

use hand::{Draw, Hand, Job, Pieces};
use loom::thread::{JoinHandle, spawn, yield_now};
use ready::Ready;
use roster::Roster;
use std::sync::Arc;
use team::{Deal, Team};

#[derive(Default)]
struct Backoff(());

impl Backoff {
    fn wait(&mut self) {
        yield_now();
    }
}

const DECKS: usize = 3;

fn seat_in(_: &Team) -> usize {
    0
}

#[derive(Default)]
struct Cell(loom::cell::Cell<u32>);

// SAFETY: loom runs one thread at a time, and checks every access.
unsafe impl Sync for Cell {}

impl std::ops::Deref for Cell {
    type Target = loom::cell::Cell<u32>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// `LOOM_MAX_PREEMPTIONS` sets another bound.
fn check(preemptions: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(test);
}

fn share_and_check(team: &Team, deal: Deal) {
    let (frame, counts) = (Cell::default(), Vec::from_iter((0..deal.pieces).map(|_| Cell::default())));
    let job = |pieces: &mut Pieces| {
        pieces.for_each(|piece| counts[piece].set(counts[piece].get() + 1));
        assert_eq!(frame.get(), 0);
    };
    assert!(team.share(&deal, &(&job as Job), false, || {}));
    frame.set(1);
    assert!(counts.iter().all(|count| count.get() == 1));
}

/// A team whose decks have their hands, since loom does not see the lock that makes those.
fn warm_team(size: usize) -> Arc<Team> {
    let team = Team::new(size);
    (0..size).for_each(|dealer| share_and_check(&team, Deal::new(1, 1, (dealer, size), false)));
    Arc::new(team)
}

fn member(team: &Arc<Team>, seat: usize, work: impl FnOnce(&Team) + Send + 'static) -> JoinHandle<()> {
    let team = team.clone();
    spawn(move || {
        work(&team);
        team.play_own(seat);
        team.steal(seat, 1);
    })
}

#[test]
fn each_piece_is_done_once_and_before_its_job_ends() {
    check(2, || {
        let team = warm_team(3);
        // The third seat's thread never comes.
        let member = member(&team, 1, |_| {});
        share_and_check(&team, Deal::new(3, 3, (0, 3), false));
        member.join().unwrap();
    });
}

#[test]
fn a_member_that_is_late_for_one_job_takes_only_from_the_next() {
    check(1, || {
        let team = warm_team(2);
        let late = member(&team, 1, |_| {});
        [2, 3].into_iter().for_each(|pieces| share_and_check(&team, Deal::new(pieces, 2, (0, 2), false)));
        late.join().unwrap();
    });
}

#[test]
fn two_threads_deal_at_once() {
    check(2, || {
        let team = warm_team(2);
        let other = member(&team, 1, |team| share_and_check(team, Deal::new(2, 2, (1, 2), true)));
        share_and_check(&team, Deal::new(2, 2, (0, 2), true));
        team.play_own(0);
        other.join().unwrap();
    });
}

#[test]
fn each_step_runs_once_and_after_those_that_it_waits_for() {
    const SUCCESSORS: [&[usize]; 4] = [&[1, 2], &[3], &[3], &[]];
    check(2, || {
        let (hand, ready, done) =
            (Arc::new(Hand::default()), Ready::new(&[0, 1, 1, 2]), [(); 4].map(|()| Cell::default()));
        let job = |pieces: &mut Pieces| {
            for _ in pieces {
                let mut offered = 1;
                while offered > 0 {
                    // SAFETY: this thread holds a piece.
                    (offered > 1).then(|| unsafe { hand.add(offered - 1) });
                    let step = ready.take();
                    assert!((0..4).all(|i| !SUCCESSORS[i].contains(&step) || done[i].get() == 1));
                    done[step].set(done[step].get() + 1);
                    let released = SUCCESSORS[step].iter().filter(|&&next| ready.release(next));
                    offered = released.map(|&next| ready.offer(next)).count() as u32;
                }
            }
        };
        let (job, theirs): (Job, _) = (&job, hand.clone());
        let member = spawn(move || (0..2).for_each(|_| _ = theirs.play(Draw::Single)));
        ready.offer(0);
        // SAFETY: this is the only dealer, and it waits below.
        unsafe {
            hand.deal(&job, 0..0);
            hand.add(1);
        }
        while !hand.is_finished() {
            hand.play(Draw::Single);
            yield_now();
        }
        assert!(done.iter().all(|count| count.get() == 1));
        member.join().unwrap();
    });
}

/// Loom fails a test in which all threads sleep, so each wait here checks that no call was lost.
#[test]
fn workers_come_when_wanted_and_end_with_the_roster() {
    check(2, || {
        let (roster, (arrive, arrivals)) = (Arc::new(Roster::<u8>::new(2)), loom::sync::mpsc::channel());
        let workers = [0, 1].map(|worker| {
            let (roster, arrive) = (roster.clone(), arrive.clone());
            spawn(move || {
                let (first, seat) = roster.await_seat(worker).unwrap();
                roster.leave(worker, || false);
                arrive.send((first.team, seat)).unwrap();
                while let Some((next, seat)) = roster.await_seat(worker) {
                    roster.leave(worker, || false);
                    arrive.send((next.team, seat)).unwrap();
                }
            })
        });
        let first = roster.drive(3, || 1);
        roster.want(&first, 3);
        let mut seats = [(); 2].map(|()| arrivals.recv().unwrap());
        seats.sort_unstable();
        assert_eq!(seats, [(1, 1), (1, 2)]);
        // With three drivers there is no core for a worker, until one rests.
        let [second, _third] = [2, 3].map(|team| roster.drive(3, || team));
        roster.want(&second, 3);
        assert!(!roster.is_awake());
        roster.set_resting(true);
        assert_eq!(arrivals.recv().unwrap(), (2, 1));
        roster.close();
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
}

#[test]
fn a_member_that_leaves_as_it_is_dealt_a_piece_is_called_back() {
    check(3, || {
        let (roster, hand) = (Arc::new(Roster::<()>::new(1)), Arc::new(Hand::default()));
        let crew = roster.drive(2, || ());
        roster.want(&crew, 2);
        let (theirs, their_hand) = (roster.clone(), hand.clone());
        let member = spawn(move || theirs.leave(0, || their_hand.has_pieces()));
        let job: Job = &|_: &mut Pieces| {};
        // SAFETY: this is the only dealer, and no thread takes the piece.
        unsafe { hand.deal(&job, 0..1) };
        roster.want(&crew, 2);
        member.join().unwrap();
        assert!(roster.is_awake());
    });
}
