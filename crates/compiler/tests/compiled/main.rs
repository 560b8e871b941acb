//! Compiled code against the interpreter, on every instruction set, with guard pages around its arrays.

mod accuracy;
mod check;
mod devices;
mod differential;
mod elementwise;
mod generate;
mod guarded;
mod huge;
mod layers;
mod linalg;
mod long_sums;
mod nests;
mod programs;
mod random;
mod regressions;
mod running;
mod stress;
mod walks;
