//! Products with too little reuse to be worth packing, as direct loops along an axis that is contiguous in
//! both `a` and `c`. That axis is the channels of a depthwise convolution that has them last, or of one of its
//! gradients; or else it is a row of pixels, where each group has one output feature.

use super::Arrays;
use super::index::{Bounds, GUARDS, Index, Point};
use super::problem::{Axis, Problem, count, index};
use crate::isa::{prefetch, with_isa};
use crate::number::{Cast, Number};
use crate::prepared::Needs;
use crate::tasks::{chunks, for_ranges};
use crate::{Env, GemmTypes, Isa};
use phlox_shape::{ElementType, bf16, f16};
use smallvec::SmallVec;
use std::ops::Range;

/// The terms that are added in one pass over a block of outputs.
const TERMS: usize = 64;
/// After this many terms the sums are set aside and start afresh, lest they lose the digits of later ones.
const RUN: usize = 512 * TERMS;
/// The sums that wait in scratch between passes.
const WAITING: usize = 2048;
/// The places that share each load of `b`, where they have the same one.
const TOGETHER: usize = 4;
/// How far ahead the input and the output are prefetched.
const AHEAD_BYTES: usize = 4096;

type BlockFn = unsafe fn(&Lanewise, &Arrays, Range<usize>, Range<usize>, *mut u8);

pub(super) struct Lanewise {
    isa: Isa,
    /// The axis that is vectorised. Its step in `b` is one or zero.
    lane: Axis,
    /// The lanes in which no term meets padding along that axis.
    interior: Range<usize>,
    /// The output's other axes, as `a`, `b` and `c` see them.
    places: [Index; 3],
    /// The summed axes, as `a` and `b` see them.
    terms: [Index; 2],
    origin: Axis,
    bounds: Bounds,
    /// The places and lanes in a block.
    block: (usize, usize),
    run_block: BlockFn,
    pub needs: Needs,
}

impl Lanewise {
    pub fn new(p: &Problem, isa: Isa) -> Option<Self> {
        let mut axes = [&p.batch[..], &p.m, &p.n].concat();
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.c));
        let lane = axes.pop()?;
        let channels = lane.a == 1.into() && lane.b == 1.into() && count(&p.m).min(count(&p.n)) < 16;
        let pixels = lane.a.offset == 1
            && lane.a.at.iter().all(|&at| at <= 1)
            && lane.b == 0.into()
            && lane.size >= 16
            && count(&p.n) == 1;
        if !(channels || pixels)
            || lane.c != 1
            || p.types != GemmTypes::uniform(p.types.c)
            || count(&p.k) == 0
        {
            return None;
        }
        let long = count(&p.k) > TERMS;
        let run_block = match p.types.c {
            ElementType::F32 => block_fn::<f32, f32>(long, pixels),
            ElementType::F64 => block_fn::<f64, f64>(long, pixels),
            ElementType::Bf16 if channels => channel_block_fn::<bf16, f32>(long),
            ElementType::F16 if channels => channel_block_fn::<f16, f32>(long),
            _ => return None,
        };
        let terms = [index(&p.k, |x| x.a), index(&p.k, |x| x.b)];
        let interior = (0..GUARDS).find(|&d| lane.a.at[d] != 0).map_or(0..lane.size, |d| {
            let (first, last) = (p.origin.a.at[d], p.origin.a.at[d] + terms[0].last.at[d]);
            (-first).max(0) as usize..(p.a_bounds.0[d] as isize + 1 - last).max(0) as usize
        });
        // Lanes at the edges are done one by one.
        if 2 * (interior.start..interior.end.min(lane.size)).len() < lane.size {
            return None;
        }
        let height = count(&axes).min(if long { 16 } else { 32 });
        let width = if !long {
            4096
        } else if channels {
            64
        } else {
            WAITING / height / 64 * 64
        };
        let rows_of_sums = height * (usize::from(long) + usize::from(count(&p.k) > RUN));
        Some(Self {
            isa,
            lane,
            interior,
            places: [index(&axes, |x| x.a), index(&axes, |x| x.b), index(&axes, |x| x.c.into())],
            terms,
            origin: p.origin,
            bounds: p.a_bounds,
            block: (height, width),
            run_block,
            needs: Needs {
                shared_scratch: 0,
                thread_scratch: rows_of_sums * width * size_of::<f64>(),
                cost_ns: p.outputs() as f64 * (0.1 + 0.03 * count(&p.k) as f64),
            },
        })
    }

    pub unsafe fn run(&self, arrays: &Arrays, env: &Env) {
        let ((height, width), places, lanes) = (self.block, self.places[2].len, self.lane.size);
        let across = lanes.div_ceil(width);
        for_ranges(env.parallel, places.div_ceil(height) * across, self.needs.cost_ns, &|blocks, scratch| {
            for block in blocks {
                let (place, lane) = (block / across * height, block % across * width);
                let rows = place..places.min(place + height);
                // SAFETY: blocks are separate parts of the output.
                unsafe { (self.run_block)(self, arrays, rows, lane..lanes.min(lane + width), scratch) };
            }
        });
    }
}

fn block_fn<S: Cast<T>, T: Number + Default + Cast<S>>(long: bool, pixels: bool) -> BlockFn {
    match (pixels, long) {
        (true, true) => run_block::<S, T, T, true, true>,
        (true, false) => run_block::<S, T, S, false, true>,
        (false, _) => channel_block_fn::<S, T>(long),
    }
}

fn channel_block_fn<S: Cast<T>, T: Number + Default + Cast<S>>(long: bool) -> BlockFn {
    if long { run_block::<S, T, T, true, false> } else { run_block::<S, T, S, false, false> }
}

/// Multiplies elements of `S` as `T`. A pass writes `D`: sums in scratch if there are several passes, and
/// otherwise the output. `PIXELS` says that all lanes share each element of `b`.
unsafe fn run_block<
    S: Cast<T>,
    T: Number + Cast<S> + Cast<D>,
    D: Cast<T>,
    const LONG: bool,
    const PIXELS: bool,
>(
    product: &Lanewise,
    arrays: &Arrays,
    places: Range<usize>,
    lanes: Range<usize>,
    scratch: *mut u8,
) {
    let (depth, reach, bounds) = (product.terms[0].len, product.terms[0].last, product.bounds);
    let clamp = |lane: usize| lane.clamp(lanes.start, lanes.end) - lanes.start;
    let interior = clamp(product.interior.start)..clamp(product.interior.end);
    let origin = Axis {
        a: product.origin.a + product.lane.a * lanes.start,
        b: product.origin.b + product.lane.b * lanes.start,
        ..product.origin
    };
    let [a, b, c] = [&arrays.a, &arrays.b, &arrays.c].map(|array| array.get().cast::<S>());
    let waiting = places.len() * product.block.1;
    if LONG {
        // SAFETY: the scratch holds a row of sums for each place, and another if some are set aside.
        unsafe { scratch.cast::<T>().write_bytes(0, if depth > RUN { 2 * waiting } else { waiting }) };
    }
    for k in chunks(0..depth, TERMS) {
        if LONG && depth > RUN && (k.start.is_multiple_of(RUN) || k.end == depth) {
            // SAFETY: as above.
            let both = unsafe { std::slice::from_raw_parts_mut(scratch.cast::<T>(), 2 * waiting) };
            let (sums, aside) = both.split_at_mut(waiting);
            let (from, to) = if k.end == depth { (aside, sums) } else { (sums, aside) };
            to.iter_mut().zip(from).for_each(|(to, from)| *to = to.plus(std::mem::replace(from, T::ZERO)));
        }
        let mut walks = product.terms.each_ref().map(|index| index.walk(k.start));
        let points: SmallVec<[(Point, isize); TERMS]> =
            k.clone().map(|_| (walks[0].step(), walks[1].step().offset)).collect();
        let all: SmallVec<[_; TERMS]> = points.iter().map(|(a, b)| (a.offset, *b)).collect();
        let (points, all, mut inside) = (points.as_slice(), all.as_slice(), [(0, 0); TERMS]);
        // The pass's terms lie between these two in every padded dimension.
        let extreme = |pick: fn(isize, isize) -> isize| {
            let at =
                |d: usize| points.iter().fold(points[0].0.at[d], |so_far, term| pick(so_far, term.0.at[d]));
            Point { offset: 0, at: [at(0), at(1), at(2)] }
        };
        let (least, most) =
            if LONG { (extreme(isize::min), extreme(isize::max)) } else { (Point::default(), reach) };
        let mut walks = product.places.each_ref().map(|index| index.walk(places.start));
        // SAFETY: only terms within the bounds are read, and the scratch holds a row of sums for each place.
        unsafe {
            with_isa(
                product.isa,
                #[inline(always)]
                |isa| {
                    let (mut ahead, mut shared) = ([(origin.a, b, c); TOGETHER], 0);
                    for place in 0..places.len() {
                        if place % TOGETHER == 0 {
                            let count = TOGETHER.min(places.len() - place);
                            for next in &mut ahead[..count] {
                                *next = (
                                    origin.a + walks[0].step(),
                                    b.wrapping_offset(origin.b.offset + walks[1].step().offset),
                                    c.offset(origin.c + walks[2].step().offset).add(lanes.start),
                                );
                            }
                            let is_plain = |&(at, b, _): &(Point, *mut S, _)| {
                                b == ahead[0].1 && bounds.contain(at + least) && bounds.contain(at + most)
                            };
                            let is_whole =
                                !LONG && !PIXELS && count == TOGETHER && interior.len() == lanes.len();
                            let (a, to) = (
                                ahead.map(|x| a.wrapping_offset(x.0.offset).cast_const()),
                                ahead.map(|x| x.2.cast()),
                            );
                            let pass = Pass::<S, D, LONG, PIXELS, TOGETHER> {
                                a,
                                b: ahead[0].1,
                                terms: all,
                                to,
                                isa,
                            };
                            shared = if is_whole && ahead.iter().all(is_plain) {
                                pass.add_pairs::<T>(lanes.len())
                            } else {
                                0
                            };
                        }
                        let (at, b, c) = ahead[place % TOGETHER];
                        let (a, interior) =
                            (a.wrapping_offset(at.offset), interior.start + shared..interior.end);
                        let sums = scratch.cast::<T>().wrapping_add(place * product.block.1);
                        let to: *mut D = if LONG { sums.cast() } else { c.cast() };
                        for line in
                            (0..if LONG { 0 } else { lanes.len() * size_of::<S>() }).step_by(64).take(16)
                        {
                            prefetch(a.wrapping_offset(reach.offset).wrapping_byte_add(AHEAD_BYTES + line));
                            prefetch(c.wrapping_byte_add(AHEAD_BYTES + line));
                        }
                        let (a, to) = ([a.cast_const()], [to]);
                        if !interior.is_empty() {
                            let (at, mut terms) = (at + product.lane.a * interior.start, all);
                            if !(bounds.contain(at + least) && bounds.contain(at + most)) {
                                terms = terms_inside(points, at, bounds, &mut inside);
                            }
                            let pass = Pass::<S, D, LONG, PIXELS, 1> { a, b, terms, to, isa };
                            let done = pass.add::<T, 64>(interior.clone());
                            let mut done = pass.add::<T, 16>(done..interior.end);
                            // Lanes that are written rather than added to can be written twice.
                            if !LONG && done < interior.end && interior.len() >= 16 {
                                done = pass.add::<T, 16>(interior.end - 16..interior.end);
                            }
                            let done = pass.add::<T, 4>(done..interior.end);
                            pass.add::<T, 1>(done..interior.end);
                        }
                        for lane in (0..interior.start).chain(interior.end..lanes.len()).filter(|_| PIXELS) {
                            let terms = terms_inside(points, at + product.lane.a * lane, bounds, &mut inside);
                            Pass::<S, D, LONG, PIXELS, 1> { a, b, terms, to, isa }
                                .add::<T, 1>(lane..lane + 1);
                        }
                        if LONG && k.end == depth {
                            (0..lanes.len()).for_each(|i| c.add(i).write(sums.add(i).read().cast()));
                        }
                    }
                },
            );
        }
    }
}

/// The offsets of the terms that do not meet padding.
#[inline(always)]
fn terms_inside<'a>(
    terms: &[(Point, isize)],
    at: Point,
    bounds: Bounds,
    room: &'a mut [(isize, isize); TERMS],
) -> &'a [(isize, isize)] {
    let mut kept = 0;
    for &(a, b) in terms {
        room[kept % TERMS] = (a.offset, b);
        kept += usize::from(bounds.contain(at + a));
    }
    &room[..kept]
}

/// A few places' share of a pass.
struct Pass<'a, S, D, const LONG: bool, const PIXELS: bool, const PLACES: usize> {
    a: [*const S; PLACES],
    b: *const S,
    /// The offsets of each term in `a` and `b`.
    terms: &'a [(isize, isize)],
    to: [*mut D; PLACES],
    isa: Isa,
}

impl<S, D, const LONG: bool, const PIXELS: bool, const PLACES: usize> Pass<'_, S, D, LONG, PIXELS, PLACES> {
    /// As [`Self::add`] from the first lane, with two registers for each place.
    #[inline(always)]
    unsafe fn add_pairs<T>(&self, lanes: usize) -> usize
    where
        S: Cast<T>,
        T: Number + Cast<D>,
        D: Cast<T>,
    {
        // SAFETY: the caller's promise.
        unsafe {
            match 2 * self.isa.vector_bytes() / size_of::<T>() {
                32 => self.add::<T, 32>(0..lanes),
                16 => self.add::<T, 16>(0..lanes),
                8 => self.add::<T, 8>(0..lanes),
                _ => self.add::<T, 4>(0..lanes),
            }
        }
    }

    /// Handles `N` lanes at a time, and returns the first of those left over.
    #[inline(always)]
    unsafe fn add<T, const N: usize>(&self, mut lanes: Range<usize>) -> usize
    where
        S: Cast<T>,
        T: Number + Cast<D>,
        D: Cast<T>,
    {
        while lanes.len() >= N {
            // SAFETY: every term has these lanes.
            unsafe {
                let mut sums = [[T::ZERO; N]; PLACES];
                for &(a, b) in self.terms {
                    let b = self.b.wrapping_offset(b);
                    let b = if PIXELS { [b.read(); N] } else { b.add(lanes.start).cast::<[S; N]>().read() };
                    for (sums, first) in sums.iter_mut().zip(self.a) {
                        let a = first.wrapping_add(lanes.start).wrapping_offset(a).cast::<[S; N]>().read();
                        for i in 0..N {
                            sums[i] = sums[i].plus_product(a[i].cast(), b[i].cast(), self.isa);
                        }
                    }
                }
                for (sums, first) in sums.iter().zip(self.to) {
                    for (i, &sum) in sums.iter().enumerate() {
                        let to = first.add(lanes.start + i);
                        to.write(if LONG { sum.plus(to.read().cast()) } else { sum }.cast());
                    }
                }
            }
            lanes.start += N;
        }
        lanes.start
    }
}
