//! How fast a core does each kind of work. Every estimate of time in the compiler and the library is made of these.
//!
//! Only their ratios decide anything, and those differ little between the processors that have been timed.

use crate::Machine;

/// One core's speeds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Rates {
    /// The clock.
    pub cycles_per_ns: f64,
    /// Simple ops on single elements, in vectors: with the operands in the first-level cache, and as tiles usually find them.
    pub hot_ops_per_ns: f64,
    /// See `hot_ops_per_ns`.
    pub ops_per_ns: f64,
    /// The time of one vector's multiply-add in a product.
    pub multiply_add_ns: f64,
    /// The same work in the bytes of its sums, for a planner that does not know the microkernel.
    pub product_bytes_per_ns: f64,
    /// Copying between arrays that are beyond the second-level cache.
    pub copied_bytes_per_ns: f64,
    /// What packing a byte of a product's operand takes, besides fetching it.
    pub pack_ns: f64,
    /// The time that is worth spending to need one byte less, beyond what the caches hold.
    pub memory_ns: f64,
    /// The cycles until a float's sum or product is ready.
    pub float_latency: f64,
    /// The same for a quotient or a square root.
    pub divide_latency: f64,
    /// What a register that a loop carries in memory adds to each trip.
    pub spill_cycles: f64,
    /// About how many waiting instructions the core chooses among.
    pub lookahead: f64,
}

impl Machine {
    /// Its cores' speeds.
    pub const fn rates(&self) -> Rates {
        Rates {
            cycles_per_ns: 2.5,
            hot_ops_per_ns: 40.0,
            ops_per_ns: 25.0,
            multiply_add_ns: 0.16,
            product_bytes_per_ns: 100.0,
            copied_bytes_per_ns: 16.0,
            pack_ns: 0.04,
            memory_ns: 2.0,
            float_latency: 3.5,
            divide_latency: 14.0,
            spill_cycles: 3.0,
            lookahead: 100.0,
        }
    }

    /// The nanoseconds that reading or writing a byte takes among this many others.
    pub fn touch_ns(&self, bytes: f64) -> f64 {
        let (l2, l3) = (self.l2 as f64, self.l3 as f64);
        let ramp = |from: f64, to: f64| ((bytes.max(1.0) / from).log2() / (to / from).log2()).clamp(0.0, 1.0);
        0.01 + 0.04 * ramp(l2 / 2.0, 2.0 * l2) + 0.02 * ramp(l2, 2.0 * l3) + 0.05 * ramp(l3, 4.0 * l3)
    }
}
