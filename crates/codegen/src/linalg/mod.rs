//! LAPACK's routines on small real matrices, as generated code. They give what the built-in custom calls give.
//!
//! Each is written once, on the columns of a [`Frame`], whose vectors run down one matrix or across a batch.

mod frame;
mod householder;
mod jacobi;
mod lu;
mod triangular;
mod tridiagonal;

use crate::array;
use crate::kir::{Builder, Kind, Val};
use frame::{Frame, Layout};
use phlox_hlo::{Computation, CustomCall, Instruction, Op};
use phlox_kernels::Machine;
use phlox_shape::{ArrayShape, ElementType};

/// The most rows or columns with a lane for each matrix, where code grows with their square; and for each row.
const ACROSS_ORDER: usize = 12;
const DOWN_ORDER: usize = 24;
/// A triangular solve with one vector reads its matrix only once, so it keeps up with the library for longer.
const SOLVE_ORDER: usize = 64;
/// Jacobi's rotations beat the QR iteration up to this order across lanes, and up to the second alone.
const JACOBI_ORDERS: (usize, usize) = (6, 3);
/// Fewer matrices than this would leave most lanes empty.
const FEWEST_ACROSS: usize = 4;
/// One matrix of at most this order is separate scalars.
const SCALAR_ORDER: usize = 4;
/// The most stack that the bands of tridiagonal systems take.
const BAND_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Method {
    Cholesky,
    Solve(triangular::Solve),
    Lu,
    Tridiagonal,
    Qr,
    /// Multiplies out this many reflectors.
    Reflectors(usize),
    Eigh {
        lower: bool,
    },
    /// `U` has `left` columns.
    Svd {
        left: usize,
        vectors: bool,
    },
}

/// A custom call that is better generated.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Routine {
    method: Method,
    /// The type of the arrays.
    kind: Kind,
    /// The number of matrices, and the size of those that it updates.
    count: usize,
    rows: usize,
    columns: usize,
    layout: Layout,
}

/// One of LAPACK's settings, which JAX writes as `uplo = 76 : ui8`.
fn letter(call: &CustomCall, name: &str, choices: &str) -> Option<char> {
    let settings = str::from_utf8(&call.backend_config).ok()?.trim().strip_prefix('{')?.strip_suffix('}')?;
    let (_, value) =
        settings.split(',').filter_map(|entry| entry.split_once('=')).find(|entry| entry.0.trim() == name)?;
    let code: u8 = value.split(':').next()?.trim().parse().ok()?;
    Some(char::from(code)).filter(|&letter| choices.contains(letter))
}

/// The client marks the calls whose names are bound to other functions.
fn is_built_in(instruction: &Instruction) -> bool {
    instruction.info.frontend_attributes.get("inlineable").is_none_or(|value| value != "false")
}

/// Lets `gtsv` leave its bands alone, which saves copying them for factors that JAX never reads.
pub(crate) fn spare_bands(instruction: &mut Instruction) {
    if is_built_in(instruction)
        && let Op::CustomCall(call) = &mut instruction.op
        && matches!(&*call.target, "lapack_sgtsv_ffi" | "lapack_dgtsv_ffi")
    {
        call.aliases.retain(|alias| alias.operand == 3);
    }
}

impl Routine {
    /// A call that does not fit its routine is left to the library, which says what is wrong with it.
    pub fn of(computation: &Computation, instruction: &Instruction, machine: Machine) -> Option<Self> {
        let Op::CustomCall(call) = &instruction.op else { return None };
        let (prefix, name) =
            call.target.strip_prefix("lapack_")?.strip_suffix("_ffi")?.split_at_checked(1)?;
        let (ty, kind) = match prefix {
            "s" => (ElementType::F32, Kind::F32),
            "d" => (ElementType::F64, Kind::F64),
            _ => return None,
        };
        is_built_in(instruction).then_some(())?;
        let operands = Vec::from_iter(instruction.operands.iter().map(|&id| &computation[id].shape));
        let updated = match name {
            "trsm" => 1,
            "gtsv" => 3,
            _ => 0,
        };
        let &[ref batch @ .., rows, columns] = operands.get(updated)?.as_array().ok()?.dims() else {
            return None;
        };
        let shape = |ty, dims: &[usize]| ArrayShape::new(ty, [batch, dims].concat());
        let (least, letter) = (rows.min(columns), |name, choices| letter(call, name, choices));
        let [matrix, square, diagonal, band] =
            [&[rows, columns][..], &[rows, rows], &[least], &[rows]].map(|dims| shape(ty, dims));
        let (info, all) = (shape(ElementType::S32, &[]), |shapes: &[&ArrayShape]| {
            Vec::from_iter(shapes.iter().copied().cloned())
        });
        let (method, takes, gives) = match name {
            "potrf" if letter("uplo", "L").is_some() => {
                (Method::Cholesky, all(&[&square]), all(&[&square, &info]))
            }
            "trsm" => {
                let solve = triangular::Solve {
                    left: letter("side", "LR")? == 'L',
                    lower: letter("uplo", "LU")? == 'L',
                    transposed: letter("trans_x", "NTC")? != 'N',
                    unit: letter("diag", "UN")? == 'U',
                };
                let a = shape(ty, &[if solve.left { rows } else { columns }; 2]);
                (Method::Solve(solve), all(&[&a, &matrix]), all(&[&matrix]))
            }
            "getrf" => {
                (Method::Lu, all(&[&matrix]), all(&[&matrix, &shape(ElementType::S32, &[least]), &info]))
            }
            "gtsv" => (
                Method::Tridiagonal,
                all(&[&band, &band, &band, &matrix]),
                all(&[&band, &band, &band, &matrix, &info]),
            ),
            "geqrf" => (Method::Qr, all(&[&matrix]), all(&[&matrix, &diagonal])),
            "orgqr" if columns <= rows => {
                let count =
                    *array(operands.get(1)?).dims().last().filter(|count| (1..=columns).contains(count))?;
                (Method::Reflectors(count), all(&[&matrix, &shape(ty, &[count])]), all(&[&matrix]))
            }
            "syevd" if letter("mode", "V").is_some() => (
                Method::Eigh { lower: letter("uplo", "LU")? == 'L' },
                all(&[&square]),
                all(&[&square, &band, &info]),
            ),
            "gesdd" if columns <= rows => {
                let mode = letter("mode", "ASN")?;
                // Without vectors, their array may have either shape.
                let is_full =
                    mode == 'A' || mode == 'N' && *array(instruction.shape.leaves().get(2)?) == square;
                let (u, vt) = (if is_full { &square } else { &matrix }, shape(ty, &[columns, columns]));
                (
                    Method::Svd { left: u.dims()[u.rank() - 1], vectors: mode != 'N' },
                    all(&[&matrix]),
                    all(&[&matrix, &diagonal, u, &vt, &info]),
                )
            }
            _ => return None,
        };
        let fits = operands.iter().map(|shape| shape.as_array().ok()).eq(takes.iter().map(Some))
            && instruction
                .shape
                .leaves()
                .into_iter()
                .map(|shape| shape.as_array().ok())
                .eq(gives.iter().map(Some));
        // A matrix is written once it has been read, so only one of the same size may take its place.
        let in_step = call.aliases.iter().all(|alias| {
            let result = instruction.shape.subshape(&alias.output).map(|found| found.0);
            result
                .zip(operands.get(alias.operand))
                .is_some_and(|(result, operand)| result.compatible(operand))
        });
        let count = batch.iter().product();
        (fits && in_step && count > 0 && least > 0).then_some(())?;
        Some(Self {
            method,
            kind,
            count,
            rows,
            columns,
            layout: method.layout(kind, count, (rows, columns), machine)?,
        })
    }

    /// The end of the kernel's range.
    pub fn extent(&self) -> usize {
        self.count.div_ceil(self.layout.matrices)
    }

    /// Its cycles, guessed before it is emitted.
    pub fn rough_cycles(&self) -> f64 {
        let Self { rows, columns, .. } = *self;
        let each = match self.method {
            Method::Tridiagonal => 40 * rows * (1 + columns),
            Method::Eigh { .. } | Method::Svd { .. } => 300 * rows * columns,
            _ => 40 * rows + 2 * rows * columns * rows.max(columns).div_ceil(self.layout.height),
        };
        self.extent() as f64 * each as f64
    }

    /// `buffers` are the call's operands and then its results, of which only the `wanted` ones are sure to be written.
    pub fn emit<'b>(
        &self,
        b: &'b Builder,
        buffers: &[Val<'b>],
        wanted: &[bool],
        range: Option<(Val<'b>, Val<'b>)>,
    ) {
        let (inputs, outputs) = buffers.split_at(buffers.len() - wanted.len());
        let outputs =
            Vec::from_iter(outputs.iter().zip(wanted).map(|(&output, &wanted)| wanted.then_some(output)));
        let (size, kind) = ((self.rows, self.columns), self.method.working_kind(self.kind));
        let group = |number: Val<'b>| {
            let f = &Frame::new(b, (self.kind, kind), self.layout, number, self.count);
            match self.method {
                Method::Cholesky => triangular::cholesky(f, size, inputs, &outputs),
                Method::Solve(solve) => triangular::solve(f, solve, size, inputs, &outputs),
                Method::Lu => lu::factor(f, size, inputs, &outputs),
                Method::Tridiagonal => tridiagonal::solve(f, size, inputs, &outputs),
                Method::Qr => householder::qr(f, size, inputs, &outputs),
                Method::Reflectors(count) => householder::reflectors(f, count, size, inputs, &outputs),
                Method::Eigh { lower } => jacobi::eigh(f, lower, self.rows, inputs, &outputs),
                Method::Svd { left, vectors } => jacobi::svd(f, (left, vectors), size, inputs, &outputs),
            }
        };
        match range {
            None if self.extent() == 1 => group(b.index(0)),
            _ => b.repeat(range.unwrap_or((b.index(0), b.index(self.extent() as i64))), self.extent(), group),
        }
    }
}

impl Method {
    /// Iterations run in `f64`, as the library's do.
    fn working_kind(self, kind: Kind) -> Kind {
        if matches!(self, Self::Eigh { .. } | Self::Svd { .. }) { Kind::F64 } else { kind }
    }

    /// How its vectors should run, if generated code is better at all.
    fn layout(
        self,
        kind: Kind,
        count: usize,
        (rows, columns): (usize, usize),
        machine: Machine,
    ) -> Option<Layout> {
        let (register, order) = (machine.vector_bytes() / self.working_kind(kind).bytes(), rows.max(columns));
        let matrices = if count < FEWEST_ACROSS { 1 } else { register.min(count.next_power_of_two()) };
        let across = Layout { matrices, height: 1, unrolled: order <= SCALAR_ORDER };
        let down = Layout { matrices: 1, height: register.min(rows.next_power_of_two()), unrolled: false };
        match self {
            Self::Tridiagonal => {
                let most = BAND_BYTES
                    / (rows.saturating_mul(columns.saturating_add(3)).saturating_mul(kind.bytes()));
                Some(Layout { matrices: matrices.min(1 << most.checked_ilog2()?), ..across })
            }
            Self::Eigh { .. } | Self::Svd { .. } => {
                let most = if matrices > 1 { JACOBI_ORDERS.0 } else { JACOBI_ORDERS.1 };
                (columns <= most && rows <= 2 * most)
                    .then_some(Layout { unrolled: order < SCALAR_ORDER, ..across })
            }
            _ if across.unrolled || matrices > 1 && order <= ACROSS_ORDER => Some(across),
            Self::Solve(triangular::Solve { left: true, .. }) if columns == 1 && rows <= SOLVE_ORDER => {
                Some(down)
            }
            _ => (order <= DOWN_ORDER).then_some(down),
        }
    }
}
