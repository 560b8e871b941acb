//! Every kernel against a plain reference, on each instruction set and several numbers of threads.

mod contract;
mod harness;
mod linalg;
mod order;
mod running_sums;
mod streams;
mod winograd;
