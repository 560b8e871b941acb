//! The scheduler's rules, played out on imagined cores. Times are in nanoseconds.

use super::{Costs, Node, Piece, Shared, Span};
use crate::pool::{Deal, Draw, FAN_OUT, PATIENCE};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque, btree_map};
use std::ops::Range;

/// What a thread is in the middle of.
enum Frame<'a> {
    Spans(&'a [Span]),
    Alone(btree_map::Iter<'a, usize, f64>),
    /// Pieces of a deal that it has taken: those that are left, and the number of all.
    Batch(usize, Range<u32>, usize),
    /// It has dealt these pieces, and waits for them.
    Dealer(usize),
    /// It has begun this block, and waits for its steps.
    Block(usize),
    /// It is running this step of this block.
    Step(usize, usize),
}

struct Job<'a> {
    shared: &'a Shared,
    deal: Deal,
    hands: Vec<Range<u32>>,
    unfinished: usize,
    /// When the dealer can know that the pieces so far are done.
    end: f64,
}

struct Block<'a> {
    nodes: &'a [Node],
    dealer: usize,
    waits: Vec<u32>,
    offered: BTreeSet<usize>,
    pinned: VecDeque<usize>,
    unfinished: usize,
    /// The steps that are on offer or running.
    active: usize,
}

#[derive(Default)]
struct Thread<'a> {
    frames: Vec<Frame<'a>>,
    /// Unless it has an event to come.
    idle_since: Option<f64>,
    /// The step that it is working on, and the replay's `idle_each` when it began.
    work: Option<(usize, f64)>,
}

pub(super) struct Replay<'a> {
    costs: &'a Costs,
    /// For each step, the time that memory needs for each unit of its own.
    memory_shares: &'a [f64],
    memory_free_at: f64,
    now: f64,
    /// The bits of a time, which sort as it does, and the thread that goes on then.
    events: BinaryHeap<Reverse<(u64, usize)>>,
    threads: Vec<Thread<'a>>,
    deals: BTreeMap<usize, Job<'a>>,
    blocks: BTreeMap<usize, Block<'a>>,
    next_id: usize,
    working: usize,
    last_step: usize,
    /// The idle time so far that falls to a thread that has always worked.
    idle_each: f64,
    idle_ns: Vec<f64>,
}

impl<'a> Replay<'a> {
    pub fn new(cores: usize, costs: &'a Costs, memory_shares: &'a [f64]) -> Self {
        let asleep = |_| Thread { idle_since: Some(f64::NEG_INFINITY), ..Thread::default() };
        let (events, deals, blocks, idle_ns) = Default::default();
        Self {
            costs,
            memory_shares,
            memory_free_at: 0.0,
            now: 0.0,
            events,
            threads: (0..cores).map(asleep).collect(),
            deals,
            blocks,
            next_id: 0,
            working: 0,
            last_step: 0,
            idle_each: 0.0,
            idle_ns,
        }
    }

    /// The time of one more run.
    pub fn run(&mut self, spans: &'a [Span]) -> f64 {
        let start = self.now;
        self.idle_ns = vec![0.0; self.memory_shares.len()];
        self.threads[0].frames.push(Frame::Spans(spans));
        self.resume(0, start);
        while !self.threads[0].frames.is_empty()
            && let Some(Reverse((time, seat))) = self.events.pop()
        {
            self.pass_time(f64::from_bits(time));
            if let Some((step, before)) = self.threads[seat].work.take() {
                self.idle_ns[step] += self.idle_each - before;
                self.working -= 1;
            }
            while self.go_on(seat) {}
        }
        self.now - start
    }

    /// For each step, the idle time of all cores in the last run that falls to it.
    pub fn idle_ns(&self) -> &[f64] {
        &self.idle_ns
    }

    fn pass_time(&mut self, until: f64) {
        let idle = (until - self.now) * (self.threads.len() - self.working) as f64;
        match self.working {
            0 => self.idle_ns.get_mut(self.last_step).into_iter().for_each(|total| *total += idle),
            working => self.idle_each += idle / working as f64,
        }
        self.now = until;
    }

    /// What it takes a thread to see another's store: a barrier is two of these each way.
    fn hop(&self) -> f64 {
        self.costs.barrier_ns / 4.0
    }

    /// Gives `false`, as the thread does not go on now.
    fn resume(&mut self, seat: usize, time: f64) -> bool {
        self.threads[seat].idle_since = None;
        self.events.push(Reverse((time.to_bits(), seat)));
        false
    }

    fn work(&mut self, seat: usize, step: usize, ns: f64) -> bool {
        self.threads[seat].work = Some((step, self.idle_each));
        (self.working, self.last_step) = (self.working + 1, step);
        let memory_ns = ns * self.memory_shares[step];
        self.memory_free_at = self.memory_free_at.max(self.now) + memory_ns;
        self.resume(seat, (self.now + ns).max(if memory_ns > 0.0 { self.memory_free_at } else { 0.0 }))
    }

    fn is_asleep(&self, seat: usize) -> bool {
        let thread = &self.threads[seat];
        let has_left = |since| self.now - since > PATIENCE.as_nanos() as f64;
        thread.frames.is_empty() && thread.idle_since.is_some_and(has_left)
    }

    /// Wakes, as a tree, the sleepers among the first `seats`, and gives what that costs the caller.
    fn want(&mut self, seats: usize) -> f64 {
        let Costs { signal_ns, wake_ns, .. } = *self.costs;
        let sleepers =
            Vec::from_iter((1..seats.min(self.threads.len())).filter(|&seat| self.is_asleep(seat)));
        let signalling =
            |node: usize| sleepers.len().saturating_sub(node * FAN_OUT).min(FAN_OUT) as f64 * signal_ns;
        let mut awake_at = vec![self.now];
        for (i, &seat) in sleepers.iter().enumerate() {
            awake_at.push(awake_at[i / FAN_OUT] + (i % FAN_OUT) as f64 * signal_ns + wake_ns);
            self.resume(seat, awake_at[i + 1] + signalling(i + 1));
        }
        signalling(0)
    }

    /// Makes a thread look for work at this time, if it is watching.
    fn alert(&mut self, seat: usize, time: f64) {
        if self.threads[seat].idle_since.is_some() && !self.is_asleep(seat) {
            self.resume(seat, time);
        }
    }

    fn deal(&mut self, dealer: usize, shared: &'a Shared) -> bool {
        let (count, size) = (shared.pieces.len(), self.threads.len());
        let deal = Deal::new(count as u32, shared.threads, (dealer, size), shared.is_for_all);
        let (start, signalling) = (self.now, self.want(if deal.is_for_all { size } else { deal.seats.end }));
        let each = self.costs.seat_ns / 2.0;
        let dealt = |seats: usize| start + seats as f64 * each;
        for seat in 0..size {
            if deal.seats.contains(&seat) {
                self.alert(seat, dealt(seat - deal.seats.start) + 2.0 * self.hop());
            } else if deal.is_for_all || !self.blocks.is_empty() {
                self.alert(seat, dealt(deal.seats.len()) + 3.0 * self.hop());
            }
        }
        self.next_id += 1;
        self.threads[dealer].frames.push(Frame::Dealer(self.next_id));
        self.resume(dealer, dealt(deal.seats.len()) + signalling);
        let hands = deal.stretches().collect();
        self.deals.insert(self.next_id, Job { shared, deal, hands, unfinished: count, end: 0.0 });
        false
    }

    /// Takes pieces of one deal, or of any: the thread's own, or else another's.
    fn take_pieces(&mut self, seat: usize, only: Option<usize>, draw: Draw) -> bool {
        let has_steps = !self.blocks.is_empty();
        let taken =
            self.deals.iter_mut().filter(|job| only.is_none_or(|id| id == *job.0)).find_map(|(&id, job)| {
                let (is_dealt, count) = (job.deal.seats.contains(&seat), job.hands.len());
                let hand = match draw {
                    Draw::Own => is_dealt
                        .then(|| seat - job.deal.seats.start)
                        .filter(|&own| !job.hands[own].is_empty()),
                    _ if !is_dealt && !has_steps && !job.deal.is_for_all => None,
                    _ => (1..=count)
                        .map(|turn| (seat + turn) % count)
                        .find(|&hand| !job.hands[hand].is_empty()),
                }?;
                let (taken, left) = draw.split(job.hands[hand].clone());
                job.hands[hand] = left;
                Some(Frame::Batch(id, taken.clone(), taken.len()))
            });
        let Some(batch) = taken else { return false };
        self.threads[seat].frames.push(batch);
        // A theft reads another's hand, and then writes it.
        self.resume(seat, self.now + if draw == Draw::Own { 0.0 } else { 2.0 * self.hop() });
        true
    }

    fn finish_pieces(&mut self, seat: usize, id: usize, count: usize) {
        let hop = self.hop();
        let Some(job) = self.deals.get_mut(&id) else { return };
        // The dealer reads every hand, and is told by a store if the last piece was another's.
        let reading = job.hands.len() as f64 * self.costs.seat_ns / 2.0 + hop;
        job.end = job.end.max(self.now + reading + if seat == job.deal.dealer { 0.0 } else { hop });
        job.unfinished -= count;
        if let (0, dealer) = (job.unfinished, job.deal.dealer) {
            self.alert(dealer, self.now);
        }
    }

    /// Takes the earliest step on offer in one block, or in any.
    fn take_step(&mut self, seat: usize, only: Option<usize>, hops: f64) -> bool {
        let mut blocks = self.blocks.iter_mut().filter(|block| only.is_none_or(|id| id == *block.0));
        let taken = blocks.find_map(|(&id, block)| Some((id, block.offered.pop_first()?)));
        taken.map(|(id, step)| self.start_step(seat, id, step, hops)).is_some()
    }

    fn start_step(&mut self, seat: usize, id: usize, step: usize, hops: f64) {
        let nodes = self.blocks[&id].nodes;
        self.threads[seat].frames.extend([Frame::Step(id, step), Frame::Spans(&nodes[step].spans)]);
        self.resume(seat, self.now + hops * self.hop());
    }

    /// Offers those of these steps that can start and are not pinned, and gives their number.
    fn offer(&mut self, id: usize, steps: impl Iterator<Item = usize>) -> usize {
        let Some(block) = self.blocks.get_mut(&id) else { return 0 };
        let before = block.offered.len();
        block.offered.extend(steps.filter(|&step| block.waits[step] == 0 && !block.nodes[step].is_pinned));
        block.active += block.offered.len() - before;
        block.offered.len() - before
    }

    /// Calls on other threads for the steps on offer, and gives what that costs the caller.
    fn announce(&mut self, id: usize) -> f64 {
        let (block, hop) = (&self.blocks[&id], self.hop());
        let (mut offered, dealer) = (block.offered.len(), block.dealer);
        let cost = self.want(block.active + usize::from(!block.pinned.is_empty()));
        self.alert(dealer, self.now + hop);
        for seat in 0..self.threads.len() {
            let Thread { frames, idle_since, .. } = &self.threads[seat];
            if offered > 0 && frames.is_empty() && idle_since.is_some() && !self.is_asleep(seat) {
                offered -= 1;
                self.alert(seat, self.now + cost + hop);
            }
        }
        cost
    }

    fn begin_block(&mut self, dealer: usize, nodes: &'a [Node]) -> bool {
        self.next_id += 1;
        let (id, waits) = (self.next_id, nodes.iter().map(|node| node.waits).collect());
        let (pinned, offered) =
            ((0..nodes.len()).filter(|&step| nodes[step].is_pinned).collect(), BTreeSet::new());
        self.blocks
            .insert(id, Block { nodes, dealer, waits, offered, pinned, unfinished: nodes.len(), active: 0 });
        self.threads[dealer].frames.push(Frame::Block(id));
        self.offer(id, 0..nodes.len());
        let cost = self.announce(id);
        self.resume(dealer, self.now + cost)
    }

    fn finish_step(&mut self, seat: usize, id: usize, step: usize) -> bool {
        let Some(block) = self.blocks.get_mut(&id) else { return true };
        let node = &block.nodes[step];
        node.successors.iter().for_each(|&next| block.waits[next as usize] -= 1);
        (block.unfinished, block.active) =
            (block.unfinished - 1, block.active - usize::from(!node.is_pinned));
        let is_called_away = seat == 0 && block.pinned.front().is_some_and(|&next| block.waits[next] == 0);
        let offered = self.offer(id, node.successors.iter().map(|&next| next as usize));
        let block = self.blocks.get_mut(&id).filter(|_| offered > 0 && !is_called_away);
        let next = block.and_then(|block| block.offered.pop_first());
        // Each successor's count is a cache line that another thread may have.
        let hops = self.announce(id) / self.hop() + node.successors.len().min(4) as f64;
        match next {
            Some(next) => self.start_step(seat, id, next, hops + 1.0),
            None => _ = self.resume(seat, self.now + hops * self.hop()),
        }
        false
    }

    fn look_for_work(&mut self, seat: usize, block: Option<usize>) -> bool {
        let has_found = self.take_pieces(seat, None, Draw::Own)
            || self.take_step(seat, block, 2.0)
            || self.take_pieces(seat, None, Draw::Steal);
        self.threads[seat].idle_since = (!has_found).then_some(self.now);
        false
    }

    /// Moves a thread on, and says whether it can go further with no time passing.
    fn go_on(&mut self, seat: usize) -> bool {
        let frames = &mut self.threads[seat].frames;
        match frames.last_mut() {
            // The driver's run is over.
            None if seat == 0 => return false,
            None => return self.look_for_work(seat, None),
            Some(Frame::Spans(spans)) => match spans.split_off_first() {
                Some(Span::Alone(times)) => {
                    frames.push(Frame::Alone(times.iter()));
                    return true;
                }
                Some(Span::Shared(shared)) => return self.deal(seat, shared),
                Some(Span::SideBySide(nodes)) => return self.begin_block(seat, nodes),
                None => {}
            },
            Some(Frame::Alone(times)) => {
                if let Some((&step, &ns)) = times.next() {
                    return self.work(seat, step, ns);
                }
            }
            Some(Frame::Batch(id, pieces, count)) => {
                let (id, count, shared) = (*id, *count, self.deals[id].shared);
                match pieces.next().map(|piece| &shared.pieces[piece as usize]) {
                    Some(&Piece::Plain(ns)) => return self.work(seat, shared.step, ns),
                    Some(Piece::Tile(spans)) => {
                        frames.push(Frame::Spans(spans));
                        return true;
                    }
                    None => self.finish_pieces(seat, id, count),
                }
            }
            Some(&mut Frame::Dealer(id)) => {
                if self.take_pieces(seat, Some(id), Draw::Own)
                    || self.take_pieces(seat, Some(id), Draw::Steal)
                {
                    return false;
                } else if self.deals[&id].unfinished > 0 {
                    let Shared { pieces, is_for_all, .. } = self.deals[&id].shared;
                    let helps = matches!(pieces[0], Piece::Tile(_)) && !is_for_all;
                    if !helps
                        || !(self.take_pieces(seat, None, Draw::Own)
                            || self.take_pieces(seat, None, Draw::Steal))
                    {
                        self.threads[seat].idle_since = Some(self.now);
                    }
                    return false;
                }
                let end = self.deals.remove(&id).map_or(0.0, |deal| deal.end);
                self.threads[seat].frames.pop();
                return self.resume(seat, end.max(self.now));
            }
            Some(&mut Frame::Block(id)) => {
                let Some(block) = self.blocks.get_mut(&id) else { return false };
                if let Some(step) = block.pinned.pop_front_if(|&mut step| block.waits[step] == 0) {
                    self.start_step(seat, id, step, 1.0);
                    return false;
                } else if block.unfinished > 0 {
                    return self.look_for_work(seat, Some(id));
                }
                self.blocks.remove(&id);
            }
            Some(&mut Frame::Step(id, step)) => {
                frames.pop();
                return self.finish_step(seat, id, step);
            }
        }
        self.threads[seat].frames.pop();
        true
    }
}
