//! One execution of a custom call: its arrays and its surroundings.

use crate::Site;
use bytemuck::Pod;
use phlox_shape::{ArrayShape, Error, Native, Result, ensure};
use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};

/// The threads of a run.
pub trait Parallel: Sync {
    /// How many may work at once. Results should not depend on it.
    fn threads(&self) -> usize;

    /// Calls `task` once for each number below `tasks`, and returns when all are done. Tasks must not block.
    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));
}

struct Serial;

impl Parallel for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }
}

/// The run that a call is part of.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Context<'a> {
    /// The device's id.
    pub device: usize,
    /// The replica's number.
    pub replica: usize,
    /// The partition's number.
    pub partition: usize,
    /// The number of replicas.
    pub replicas: usize,
    /// The number of partitions.
    pub partitions: usize,
    /// The same on every device of one run.
    pub run_id: u64,
    /// The run's threads.
    pub parallel: &'a dyn Parallel,
    /// Is set when the run should end. See [`Context::is_cancelled`].
    pub stop: Option<&'a AtomicBool>,
    /// What the caller passed along with this execution.
    pub user_data: Option<&'a (dyn Any + Send + Sync)>,
}

/// The only device of a run, on one thread.
impl Default for Context<'_> {
    fn default() -> Self {
        Self {
            device: 0,
            replica: 0,
            partition: 0,
            replicas: 1,
            partitions: 1,
            run_id: 0,
            parallel: &Serial,
            stop: None,
            user_data: None,
        }
    }
}

impl Context<'_> {
    /// Whether the run was cancelled. A long call should check this, and return.
    pub fn is_cancelled(&self) -> bool {
        self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed))
    }
}

/// One execution of a [`Site`]. Arrays are numbered as in [`Site::operands`] and [`Site::results`].
///
/// A result is lent full of zeros, unless the instruction aliases it to an operand. Then it starts as that
/// operand, and is the only way to reach it.
pub struct Call<'a> {
    site: &'a Site,
    operands: &'a [*mut u8],
    results: &'a [*mut u8],
    context: Context<'a>,
    /// The results that have been lent out.
    lent: Vec<usize>,
}

fn find<'a>(what: &str, shapes: &'a [ArrayShape], i: usize) -> Result<&'a ArrayShape> {
    shapes
        .get(i)
        .ok_or_else(|| Error::invalid(format!("there is no {what} {i}: the call has {}", shapes.len())))
}

fn expect<T: Native>(what: &str, shapes: &[ArrayShape], i: usize) -> Result<()> {
    let shape = find(what, shapes, i)?;
    ensure!(shape.ty() == T::TYPE, "{what} {i} is {shape}, not an array of {}", T::TYPE);
    Ok(())
}

/// A copy of `bytes` that is aligned for any element.
pub(crate) fn aligned(bytes: &[u8]) -> Vec<u128> {
    let mut words = vec![0; bytes.len().div_ceil(size_of::<u128>())];
    bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    words
}

impl<'a> Call<'a> {
    /// A call on the arrays at these addresses.
    ///
    /// # Safety
    /// There is one address for each of the site's arrays, valid for its size and aligned for its elements.
    /// The operands are initialised. For `'a`, nothing else writes them or touches the results. A result overlaps
    /// no other array, except operands that start at its own address.
    pub unsafe fn new(
        site: &'a Site,
        operands: &'a [*mut u8],
        results: &'a [*mut u8],
        context: Context<'a>,
    ) -> Self {
        Self { site, operands, results, context, lent: Vec::new() }
    }

    /// The shapes and settings.
    pub fn site(&self) -> &'a Site {
        self.site
    }

    /// The run.
    pub fn context(&self) -> Context<'a> {
        self.context
    }

    /// The addresses of the operands and of the results, for foreign code.
    pub fn addresses(&self) -> (&'a [*mut u8], &'a [*mut u8]) {
        (self.operands, self.results)
    }

    /// An operand's bytes, whatever its type.
    pub fn operand_bytes(&self, i: usize) -> Result<&'a [u8]> {
        let bytes = find("operand", self.site.operands(), i)?.bytes();
        if bytes == 0 {
            return Ok(&[]);
        }
        let shares = |(&address, shape): (_, &ArrayShape)| address == self.operands[i] && shape.bytes() > 0;
        match self.results.iter().zip(self.site.results()).position(shares) {
            Some(result) => {
                Err(Error::invalid(format!("operand {i} is updated in place: use result {result}")))
            }
            // SAFETY: the promise of `new`, and no result overlaps this operand.
            None => Ok(unsafe { std::slice::from_raw_parts(self.operands[i], bytes) }),
        }
    }

    /// A result's bytes, whatever its type. Each result can be taken once.
    pub fn result_bytes(&mut self, i: usize) -> Result<&'a mut [u8]> {
        self.lend(i, &[])
    }

    /// A result's bytes, which start as those of an operand of its size.
    pub(crate) fn result_from(&mut self, i: usize, operand: usize) -> Result<&'a mut [u8]> {
        let is_same = self.operands.get(operand) == self.results.get(i);
        self.lend(i, if is_same { &[] } else { self.operand_bytes(operand)? })
    }

    /// Writes `start` to a result. The rest is zeroed unless it is an operand's, since it may be uninitialised.
    fn lend(&mut self, i: usize, start: &[u8]) -> Result<&'a mut [u8]> {
        let bytes = find("result", self.site.results(), i)?.bytes();
        ensure!(!self.lent.contains(&i), "result {i} has been taken already");
        self.lent.push(i);
        if bytes == 0 {
            return Ok(&mut []);
        }
        let (address, copied) = (self.results[i], start.len().min(bytes));
        let aliases = self.operands.iter().zip(self.site.operands()).filter(|(other, _)| **other == address);
        let filled = aliases.map(|(_, shape)| shape.bytes().min(bytes)).fold(copied, usize::max);
        // SAFETY: the promise of `new`. This is the only reference, as `operand_bytes` refuses an alias.
        unsafe {
            address.copy_from_nonoverlapping(start.as_ptr(), copied);
            address.add(filled).write_bytes(0, bytes - filled);
            Ok(std::slice::from_raw_parts_mut(address, bytes))
        }
    }

    /// Lends `work` this call with other threads.
    pub(crate) fn with_threads<T>(
        &mut self,
        parallel: &dyn Parallel,
        work: impl FnOnce(&mut Call) -> T,
    ) -> T {
        let context = Context { parallel, ..self.context };
        let mut call = Call { context, lent: std::mem::take(&mut self.lent), ..*self };
        let outcome = work(&mut call);
        self.lent = call.lent;
        outcome
    }

    /// An operand's elements, if they are of type `T`.
    pub fn operand<T: Native + Pod>(&self, i: usize) -> Result<&'a [T]> {
        expect::<T>("operand", self.site.operands(), i)?;
        self.operand_bytes(i).map(|bytes| if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }

    /// A result's elements, if they are of type `T`. Each result can be taken once.
    pub fn result<T: Native + Pod>(&mut self, i: usize) -> Result<&'a mut [T]> {
        expect::<T>("result", self.site.results(), i)?;
        self.result_bytes(i)
            .map(|bytes| if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use phlox_shape::{ElementType, Shape};

    #[test]
    fn lends_no_array_twice_and_none_as_another_type() {
        let shape = Shape::array(ElementType::S32, [2]);
        let site = Site::new("f", vec![shape.clone(), Shape::Token, shape.clone()], shape);
        let (mut updated, mut read) = ([1, 2], [3, 4]);
        let operands = [updated.as_mut_ptr().cast(), read.as_mut_ptr().cast()];
        // SAFETY: the arrays have the site's shapes, and the result is the first operand.
        let mut call = unsafe { Call::new(&site, &operands, &operands[..1], Context::default()) };
        assert_eq!(call.operand::<i32>(1), Ok(&[3, 4][..]));
        assert_eq!(call.operand::<f32>(1).unwrap_err().message(), "operand 1 is s32[2], not an array of f32");
        assert_eq!(call.operand::<i32>(2).unwrap_err().message(), "there is no operand 2: the call has 2");
        assert_eq!(
            call.operand::<i32>(0).unwrap_err().message(),
            "operand 0 is updated in place: use result 0"
        );
        assert_eq!(call.result::<i32>(0).unwrap(), [1, 2]);
        assert_eq!(call.result_bytes(0).unwrap_err().message(), "result 0 has been taken already");
    }

    #[test]
    fn lends_nothing_that_was_in_a_results_memory() {
        let (shape, empty) = (Shape::array(ElementType::U8, [3]), Shape::array(ElementType::U8, [0]));
        let site = Site::new("f", vec![empty, shape.clone()], Shape::tuple([shape.clone(), shape]));
        let (mut x, mut stale) = ([1u8, 2, 3], [[9u8; 3]; 2]);
        let results = stale.each_mut().map(|result| result.as_mut_ptr());
        // An empty array may lie anywhere.
        let operands = [results[0], x.as_mut_ptr()];
        // SAFETY: the arrays have the site's shapes.
        let mut call = unsafe { Call::new(&site, &operands, &results, Context::default()) };
        assert_eq!(call.result_bytes(0).unwrap(), [0; 3]);
        assert_eq!(call.result_from(1, 1).unwrap(), [1, 2, 3]);
    }
}
