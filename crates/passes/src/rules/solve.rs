//! A triangular solve can read its matrix either way round, so none is transposed for it.

use crate::graph::Graph;
use phlox_hlo::{CustomCall, InstrId, Instruction, Op, Transpose};

/// The same call of LAPACK's `trsm` on the transposed matrix. There is no letter for conjugating alone.
fn turned_call(call: &CustomCall, is_complex: bool) -> Option<CustomCall> {
    call.target.strip_prefix("lapack_")?.get(1..).filter(|&routine| routine == "trsm_ffi")?;
    let exchange = |settings: &str, name: &str, pairs: &[[u8; 2]]| {
        let mut entries = pairs.iter().map(|pair| pair.map(|letter| format!("{name} = {letter} :")));
        entries.find(|[old, _]| settings.contains(old)).map(|[old, new]| settings.replacen(&old, &new, 1))
    };
    let settings = exchange(str::from_utf8(&call.backend_config).ok()?, "uplo", &[*b"LU", *b"UL"])?;
    let settings =
        exchange(&settings, "trans_x", &[*b"NT", *b"TN", *b"CN"][..if is_complex { 2 } else { 3 }])?;
    let mut call = call.clone();
    call.backend_config = settings.into_bytes();
    call.aliases.iter().all(|alias| alias.operand > 0).then_some(call)
}

pub(super) fn absorb_transpose(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let &matrix = it.operands.first()?;
    let Op::Transpose { permutation } = &g[matrix].op else { return None };
    let (batch, is_complex) = (permutation.len().checked_sub(2)?, g.ty(matrix).is_complex());
    let is_square = g.dims(matrix)[batch] == g.dims(matrix)[batch + 1];
    (is_square && permutation.iter().copied().eq((0..batch).chain([batch + 1, batch]))).then_some(())?;
    let op = match &it.op {
        Op::CustomCall(call) => Op::CustomCall(Box::new(turned_call(call, is_complex)?)),
        &Op::TriangularSolve(mut solve) if !is_complex || solve.transpose != Transpose::Adjoint => {
            solve.lower = !solve.lower;
            solve.transpose =
                if solve.transpose == Transpose::None { Transpose::Transpose } else { Transpose::None };
            Op::TriangularSolve(solve)
        }
        _ => return None,
    };
    let mut operands = it.operands.clone();
    operands[0] = g.operand(matrix, 0);
    Some(g.emit(op, &operands, it.shape.clone()))
}
