//! A model's weights and its cache of keys and values, on a device.

use crate::llama::{self, Config, Step};
use anyhow::{Context, Result, bail, ensure};
use phlox_client::shape::{ArrayShape, ElementType};
use phlox_client::{Argument, Buffer, Client, CompileOptions, Executable};
use safetensors::{Dtype, SafeTensors};
use std::collections::{BTreeMap, HashMap, hash_map::Entry};

/// A prompt is read this many tokens at a time.
const CHUNK: usize = 64;
/// Attention sees a multiple of this much of the cache, so that few programs serve every length.
const VISIBLE: usize = 256;

pub struct Session {
    client: Client,
    config: Config,
    weights: BTreeMap<String, Buffer>,
    cache: Vec<Buffer>,
    programs: HashMap<Step, Executable>,
    position: usize,
    context: usize,
}

impl Session {
    pub fn new(config: Config, checkpoint: &[u8], context: usize) -> Result<Self> {
        config.check(context)?;
        let (client, mut weights) = (Client::cpu()?, BTreeMap::new());
        let device = &client.devices()[0];
        for (name, tensor) in SafeTensors::deserialize(checkpoint).context("model.safetensors")?.tensors() {
            let ty = match tensor.dtype() {
                Dtype::BF16 => ElementType::Bf16,
                Dtype::F16 => ElementType::F16,
                Dtype::F32 => ElementType::F32,
                other => bail!("the weight {name} is of type {other}, not a float"),
            };
            weights.insert(name, device.put_bytes(&ArrayShape::new(ty, tensor.shape()), tensor.data())?);
        }
        // The last chunk's padding needs room too.
        let shape = config.cache_shape((context + CHUNK).next_multiple_of(VISIBLE));
        let zeros = vec![0; shape.bytes()];
        let cache = (0..2 * config.num_hidden_layers).map(|_| device.put_bytes(&shape, &zeros));
        let cache = cache.collect::<Result<_, _>>()?;
        Ok(Self { client, config, weights, cache, programs: HashMap::new(), position: 0, context })
    }

    /// Adds tokens to the conversation, and gives the likeliest next one.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<u32> {
        let (context, words) = (self.context, self.config.vocab_size);
        ensure!(
            self.position + tokens.len() <= context,
            "the conversation is longer than --context {context}"
        );
        ensure!(tokens.iter().all(|&token| (token as usize) < words), "a token's id is not below {words}");
        tokens.chunks(CHUNK).try_fold(0, |_, chunk| self.step(chunk))
    }

    fn step(&mut self, chunk: &[u32]) -> Result<u32> {
        let (start, tokens) = (self.position, if chunk.len() == 1 { 1 } else { CHUNK });
        let step = Step { tokens, visible: (start + tokens).next_multiple_of(VISIBLE) };
        let program = match self.programs.entry(step) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let weights = self.weights.iter().map(|(name, weight)| (&**name, weight.shape()));
                let module = llama::build(&self.config, step, self.cache[0].shape(), weights)?;
                let mut options = CompileOptions::default();
                options.variables = (0..self.cache.len()).map(|k| (k, k)).collect();
                place.insert(self.client.compile(&module, &options)?)
            }
        };
        let (device, mut padded) = (&self.client.devices()[0], chunk.to_vec());
        padded.resize(tokens, 0);
        let [start, last] = [start, chunk.len() - 1].map(|number| device.put_slice([], &[number as i32]));
        let inputs = [device.put_slice([tokens], &padded)?, start?, last?];
        let kept = inputs.iter().chain(self.weights.values()).map(Argument::Keep);
        self.cache = program.run(&Vec::from_iter(self.cache.iter().map(Argument::Donate).chain(kept)))?;
        self.position += chunk.len();
        let next = self.cache.pop().context("the model gave no token")?;
        Ok(next.to_vec::<u32>()?[0])
    }
}
