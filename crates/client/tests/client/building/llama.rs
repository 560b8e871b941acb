//! A Llama block: RMS norm, rotary embedding, grouped causal attention with a cache, and a gated MLP.

use phlox_client::hlo::Value;
use phlox_client::shape::ElementType::{F32, S32};

fn rms_norm<'b>(x: Value<'b>, scale: Value<'b>) -> Value<'b> {
    x * ((x * x).mean_keepdim(&[1]) + 1e-5).rsqrt() * scale
}

/// Rotates `[tokens, heads, width]` by the tokens' positions.
fn rotary<'b>(x: Value<'b>, positions: Value<'b>) -> Value<'b> {
    let (b, [low, high]) = (x.builder(), x.split(2));
    let rates = b.int(F32, 10_000).pow(-b.iota(F32, &[low.size(2)], 0) / low.size(2));
    let angles = positions.convert(F32).unsqueeze(1).unsqueeze(2) * rates;
    b.concatenate(&[low * angles.cos() - high * angles.sin(), high * angles.cos() + low * angles.sin()], 2)
}

/// Runs the tokens `x` from position `start`. Each cache is `[positions, groups, width]`.
pub fn block<'b>(
    x: Value<'b>,
    start: Value<'b>,
    caches: [Value<'b>; 2],
    weights: [Value<'b>; 9],
) -> [Value<'b>; 3] {
    let (b, [norm, wq, wk, wv, wo, mlp_norm, gate, up, down]) = (x.builder(), weights);
    let (tokens, [length, groups, width]) = (x.size(0), [0, 1, 2].map(|d| caches[0].size(d)));
    let (h, positions) = (rms_norm(x, norm), b.iota(S32, &[tokens], 0) + start);
    let [q, k, v] = [wq, wk, wv].map(|w| h.matmul(w).reshape(&[tokens, w.size(1) / width, width]));
    let keys = caches[0].dynamic_update_slice_dim(0, start, rotary(k, positions));
    let values = caches[1].dynamic_update_slice_dim(0, start, v);
    let q = rotary(q, positions).reshape(&[tokens, groups, q.size(1) / groups, width]);
    let scores = b.einsum("tghw,sgw->ghts", &[q, keys]) / (width as f64).sqrt();
    let is_past = b.iota(S32, &[length], 0).le(positions.unsqueeze(1));
    let attention = is_past.select(scores, f64::NEG_INFINITY).softmax(3);
    let x = x + b.einsum("ghts,sgw->tghw", &[attention, values]).flatten(1..).matmul(wo);
    let h = rms_norm(x, mlp_norm);
    [x + (h.matmul(gate).silu() * h.matmul(up)).matmul(down), keys, values]
}
