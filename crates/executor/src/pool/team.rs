//! The threads of one run, and the jobs that they share.
//!
//! Whoever has a job takes a deck, deals its pieces to the hands of some seats, and works on them too. A member
//! watches its own hand of each open deck, so it gets the same part of the data from one step to the next, and no
//! cache line is written by all.

use super::hand::{Draw, Hand, Job};
use super::sync::{AtomicBool, AtomicU64};
use super::{Backoff, DECKS, seat_in};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
#[repr(align(128))]
struct Line<T>(T);

#[derive(Default)]
struct Deck {
    is_held: Line<AtomicBool>,
    /// What thieves need of the last [`Deal`]: `is_for_all`, the first seat, and the number of seats.
    hint: Line<AtomicU64>,
    hands: OnceLock<Box<[Hand]>>,
}

/// A bit for each deck that may have something to take. These too are only hints.
#[derive(Default)]
#[repr(align(128))]
struct Open {
    pieces: AtomicU64,
    steps: AtomicU64,
}

pub(crate) struct Team {
    size: usize,
    open: Open,
    decks: [Deck; DECKS],
}

/// A job's pieces, and who gets them.
pub(crate) struct Deal {
    pub pieces: u32,
    pub dealer: usize,
    pub seats: Range<usize>,
    /// Whether those seats may well be busy with something else, so that any other should steal. Otherwise it would
    /// only take data out of their caches.
    pub is_for_all: bool,
}

impl Deal {
    /// Gives one seat of `size` to each piece, as far as `threads` go, with the dealer's among them.
    pub fn new(pieces: u32, threads: usize, (dealer, size): (usize, usize), is_for_all: bool) -> Self {
        let count = threads.min(pieces as usize).min(size);
        let first = (dealer / count * count).min(size - count);
        Self { pieces, dealer, seats: first..first + count, is_for_all }
    }

    /// The pieces of each of the seats.
    pub fn stretches(&self) -> impl Iterator<Item = Range<u32>> + use<> {
        let count = self.seats.len() as u32;
        let (each, extra) = (self.pieces / count, self.pieces % count);
        (0..count).map(move |i| i * each + i.min(extra)..(i + 1) * each + (i + 1).min(extra))
    }
}

fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// A deck that one thread deals from. Dropping it waits until the pieces have been done.
pub(crate) struct Dealer<'a> {
    deck: &'a Deck,
    hands: &'a [Hand],
    open: &'a AtomicU64,
    bit: u64,
}

impl<'a> Dealer<'a> {
    pub fn hands(&self) -> &'a [Hand] {
        self.hands
    }
}

impl Drop for Dealer<'_> {
    fn drop(&mut self) {
        self.open.fetch_and(!self.bit, Relaxed);
        let mut backoff = Backoff::default();
        for hand in self.hands {
            while !hand.is_finished() {
                backoff.wait();
            }
        }
        self.deck.is_held.0.store(false, Release);
    }
}

impl Team {
    pub fn new(size: usize) -> Self {
        Self { size, open: Open::default(), decks: std::array::from_fn(|_| Deck::default()) }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The calling thread's seat.
    pub fn seat(&self) -> usize {
        seat_in(self)
    }

    fn dealer<'a>(&'a self, open: &'a AtomicU64, deal: &Deal) -> Option<Dealer<'a>> {
        let is_free = |&number: &usize| !self.decks[number].is_held.0.swap(true, Acquire);
        let number = (0..DECKS).map(|i| (2 * deal.dealer + i) % DECKS).find(is_free)?;
        let (deck, seats) = (&self.decks[number], deal.seats.clone());
        let hint = u64::from(deal.is_for_all) << 32 | (seats.start as u64) << 16 | seats.len() as u64;
        if deck.hint.0.load(Relaxed) != hint {
            deck.hint.0.store(hint, Relaxed);
        }
        let hands = &deck.hands.get_or_init(|| (0..self.size).map(|_| Hand::default()).collect())[seats];
        open.fetch_or(1 << number, Relaxed);
        Some(Dealer { deck, hands, open, bit: 1 << number })
    }

    /// Shares a job, calls `dealt`, and returns when it is done. The dealer `helps` with other jobs while it waits only if the pieces
    /// are long. It gives `false`, having done nothing, if no deck is free.
    pub fn share(&self, deal: &Deal, job: &Job, helps: bool, dealt: impl FnOnce()) -> bool {
        let Some(dealer) = self.dealer(&self.open.pieces, deal) else { return false };
        for (hand, stretch) in dealer.hands.iter().zip(deal.stretches()) {
            // SAFETY: the deck is this thread's, and dropping the dealer waits for its hands.
            unsafe { hand.deal(job, stretch) };
        }
        dealt();
        dealer.hands[deal.dealer - deal.seats.start].play(Draw::Own);
        dealer.hands.iter().for_each(|hand| _ = hand.play(Draw::Steal));
        for hand in dealer.hands.iter().filter(|_| helps) {
            let (mut backoff, mut turn) = (Backoff::default(), 0);
            while !hand.is_finished() {
                turn += 1;
                match self.play_own(deal.dealer) || self.steal(deal.dealer, turn) {
                    true => backoff = Backoff::default(),
                    false => backoff.wait(),
                }
            }
        }
        true
    }

    /// A dealer with one hand, whose pieces stand for whole steps.
    pub fn dealer_of_steps(&self) -> Option<Dealer<'_>> {
        self.dealer(&self.open.steps, &Deal { pieces: 0, dealer: self.seat(), seats: 0..1, is_for_all: true })
    }

    fn play(&self, deck: usize, seat: usize, draw: Draw) -> bool {
        self.decks[deck].hands.get().is_some_and(|hands| hands[seat].play(draw))
    }

    /// Whether a seat has pieces of its own, or any step is on offer.
    pub fn has_work(&self, seat: usize) -> bool {
        let has = |open: &AtomicU64, hand: usize| {
            bits(open.load(Relaxed))
                .any(|deck| self.decks[deck].hands.get().is_some_and(|all| all[hand].has_pieces()))
        };
        has(&self.open.pieces, seat) || has(&self.open.steps, 0)
    }

    /// Does the pieces that were dealt to a seat, and says whether there were any.
    pub fn play_own(&self, seat: usize) -> bool {
        bits(self.open.pieces.load(Relaxed)).any(|deck| self.play(deck, seat, Draw::Own))
    }

    /// Does steps of any block.
    pub fn play_steps(&self) -> bool {
        bits(self.open.steps.load(Relaxed)).any(|deck| self.play(deck, 0, Draw::Single))
    }

    /// Tries one other hand of each deck, which `turn` picks.
    pub fn steal(&self, seat: usize, turn: usize) -> bool {
        let has_steps = self.open.steps.load(Relaxed) != 0;
        bits(self.open.pieces.load(Relaxed)).any(|deck| {
            let hint = self.decks[deck].hint.0.load(Relaxed);
            let (first, count) = (usize::from((hint >> 16) as u16), usize::from(hint as u16).max(1));
            (has_steps || hint >> 32 != 0 || (first..first + count).contains(&seat))
                && self.play(deck, first + (seat + turn) % count, Draw::Steal)
        })
    }
}
