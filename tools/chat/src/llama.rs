//! The model, as an HLO module. Weights keep their stored type, and everything is computed in `f32`.

use anyhow::{Context, Result, ensure};
use phlox_client::hlo::{Builder, Module, Value};
use phlox_client::shape::ElementType::{F32, S32, U32};
use phlox_client::shape::{ArrayShape, Shape};
use std::collections::HashMap;

/// What `config.json` says.
#[derive(serde::Deserialize)]
pub struct Config {
    pub num_hidden_layers: usize,
    pub vocab_size: usize,
    pub eos_token_id: u32,
    model_type: String,
    hidden_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f64,
    rope_theta: f64,
    rope_scaling: Option<serde_json::Value>,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
}

impl Config {
    pub fn check(&self, context: usize) -> Result<()> {
        ensure!(self.model_type == "llama", "the model is of the type {}, not llama", self.model_type);
        let is_plain = self.rope_scaling.is_none() && !self.attention_bias && !self.mlp_bias;
        ensure!(is_plain, "this example has no scaled rotary embeddings and no biases");
        ensure!(self.num_attention_heads > 0 && self.num_key_value_heads > 0, "the model has no heads");
        let most = self.max_position_embeddings;
        ensure!(context <= most, "the model's context is at most {most}");
        Ok(())
    }

    /// One layer's keys or values.
    pub fn cache_shape(&self, length: usize) -> ArrayShape {
        ArrayShape::new(F32, [self.num_key_value_heads, length, self.hidden_size / self.num_attention_heads])
    }
}

/// How many tokens a program reads, and how much of the cache they attend to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    pub tokens: usize,
    pub visible: usize,
}

/// Takes each layer's keys and values, the tokens, the first one's position, the place of the last that is not
/// padding, and the weights. Gives the new keys and values, and the likeliest next token.
pub fn build<'a>(
    config: &Config,
    Step { tokens: count, visible }: Step,
    cache: &ArrayShape,
    weights: impl Iterator<Item = (&'a str, &'a ArrayShape)>,
) -> Result<Module> {
    let b = &Builder::new("llama");
    let (groups, head) = (config.num_key_value_heads, cache.dims()[2]);
    let mut state = Vec::from_iter((0..2 * config.num_hidden_layers).map(|_| b.parameter(cache.clone())));
    let tokens = b.parameter(Shape::array(U32, [count]));
    let [start, last] = [(); 2].map(|()| b.parameter(Shape::scalar(S32)));
    let weights: HashMap<_, _> = weights.map(|(name, shape)| (name, b.parameter(shape.clone()))).collect();
    let weight = |name: &str| {
        weights.get(&*format!("{name}.weight")).copied().with_context(|| format!("no weight for {name}"))
    };
    let linear = |name: &str, x| weight(name).map(|w| b.einsum("ti,oi->to", &[x, w.convert(F32)]));
    let norm =
        |name: &str, x| weight(name).map(|scale| rms_norm(x, config.rms_norm_eps) * scale.convert(F32));

    let positions = (b.iota(S32, &[count], 0) + start).unsqueeze(1);
    let is_earlier = b.iota(S32, &[visible], 0).le(positions);
    let rates = (b.iota(F32, &[head / 2], 0) * (-2.0 * config.rope_theta.ln() / head as f64)).exp();
    let angles = (positions.convert(F32) * rates).unsqueeze(1);

    let mut x = weight("model.embed_tokens")?.take(tokens, 0).convert(F32);
    for (number, kept) in state.chunks_mut(2).enumerate() {
        let name = |part: &str| format!("model.layers.{number}.{part}");
        let h = norm(&name("input_layernorm"), x)?;
        let [q, k, v] = ["q", "k", "v"].map(|part| {
            linear(&name(&format!("self_attn.{part}_proj")), h)
                .map(|y| y.reshape(&[count, y.size(1) / head, head]))
        });
        kept[0] = kept[0].dynamic_update_slice_dim(1, start, rotate(k?, angles).swap_dims(0, 1));
        kept[1] = kept[1].dynamic_update_slice_dim(1, start, v?.swap_dims(0, 1));
        let q = rotate(q?, angles).reshape(&[count, groups, config.num_attention_heads / groups, head]);
        let scores =
            b.einsum("qhgd,hkd->hgqk", &[q, kept[0].slice_dim(1, 0..visible)]) * (head as f64).powf(-0.5);
        let shares = is_earlier.select(scores, -1e30).softmax(3);
        let mixed = b.einsum("hgqk,hkd->qhgd", &[shares, kept[1].slice_dim(1, 0..visible)]);
        x += linear(&name("self_attn.o_proj"), mixed.flatten(1..))?;

        let h = norm(&name("post_attention_layernorm"), x)?;
        let hidden = linear(&name("mlp.gate_proj"), h)?.silu() * linear(&name("mlp.up_proj"), h)?;
        x += linear(&name("mlp.down_proj"), hidden)?;
    }
    let x = norm("model.norm", x.dynamic_slice_dim(0, last, 1))?;
    let logits = linear("lm_head", x).or_else(|_| linear("model.embed_tokens", x))?;
    state.push(logits.argmax(1).convert(U32));
    Ok(b.finish(b.tuple(&state))?)
}

fn rms_norm(x: Value, epsilon: f64) -> Value {
    x * ((x * x).mean_keepdim(&[1]) + epsilon).rsqrt()
}

/// The rotary embedding, which turns each element of a head's first half with its twin in the second.
fn rotate<'b>(x: Value<'b>, angles: Value<'b>) -> Value<'b> {
    let ([a, b], cos, sin) = (x.split(2), angles.cos(), angles.sin());
    x.builder().concatenate(&[a * cos - b * sin, b * cos + a * sin], 2)
}
