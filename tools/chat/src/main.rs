//! Chats with a Llama-style model, always taking the likeliest token.

mod llama;
mod session;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use session::Session;
use std::io::{Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::time::Instant;
use tokenizers::{DecodeOptions, EncodeOptions};

/// Chats with a Llama-style model, whose turns are in ChatML
#[derive(Parser)]
struct Options {
    /// A message to answer. Without one, each line of the input is a message
    message: Option<String>,
    /// A model's name on the hub, or a folder with its config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// What the model is told first
    #[arg(long, default_value = "You are a helpful AI assistant named SmolLM, trained by Hugging Face")]
    system: String,
    /// The most tokens in the conversation
    #[arg(long, default_value_t = 2048)]
    context: usize,
    /// The most tokens in an answer
    #[arg(long, default_value_t = 512)]
    length: usize,
    /// Continue these token ids for the whole length, and print the new ones
    #[arg(long, value_delimiter = ',', conflicts_with = "message")]
    ids: Vec<u32>,
}

fn file(model: &str, name: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(name));
    }
    let (owner, repository) = hf_hub::split_id(model);
    let fetched = hf_hub::HFClientSync::new()?.model(owner, repository).download_file().filename(name).send();
    fetched.with_context(|| format!("{model} is no folder, and the hub gave no {name}"))
}

fn read(model: &str, name: &str) -> Result<Vec<u8>> {
    let path = file(model, name)?;
    std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

/// Gives `take` each token that follows the prompt, until it says to stop. The last is given back, not yet fed.
fn generate(session: &mut Session, prompt: &[u32], mut take: impl FnMut(u32) -> Result<bool>) -> Result<u32> {
    let (mut token, mut times) = (session.feed(prompt)?, Vec::new());
    while take(token)? {
        let start = Instant::now();
        token = session.feed(&[token])?;
        times.push(start.elapsed());
    }
    println!();
    times.sort();
    // A step that had to compile would distort a mean.
    times.get(times.len() / 2).inspect(|median| eprintln!("[{median:.1?} a token]"));
    Ok(token)
}

fn main() -> Result<()> {
    let Options { message, model, system, context, length, ids } = Options::parse();
    ensure!(length > 0, "--length must be positive");
    let config: llama::Config =
        serde_json::from_slice(&read(&model, "config.json")?).context("config.json")?;
    let end = config.eos_token_id;
    let mut session = Session::new(config, &read(&model, "model.safetensors")?, context)?;
    if !ids.is_empty() {
        let mut left = length;
        let print = |token| {
            left -= 1;
            write!(stdout(), "{token} ").map(|()| left > 0).map_err(Into::into)
        };
        return generate(&mut session, &ids, print).map(drop);
    }

    let failed = |error| anyhow!("tokenizer.json: {error}");
    let tokenizer = tokenizers::from_bytes(&read(&model, "tokenizer.json")?).map_err(failed)?;
    let (mut before, mut prompt) = (format!("<|im_start|>system\n{system}<|im_end|>\n"), Vec::new());
    let messages: Box<dyn Iterator<Item = _>> = match message {
        Some(message) => Box::new([Ok(message)].into_iter()),
        None => Box::new(std::iter::repeat_with(|| eprint!("> ")).zip(stdin().lines()).map(|pair| pair.1)),
    };
    for message in messages {
        let text = format!("{before}<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", message?);
        prompt.extend(tokenizer.encode(&*text, &EncodeOptions::default()).wait().map_err(failed)?[0].ids());
        let (mut stream, mut left) = (tokenizer.decode_stream(Vec::new(), DecodeOptions::default()), length);
        let last = generate(&mut session, &prompt, |token| {
            write!(stdout(), "{}", stream.step(&[token]).map_err(failed)?.unwrap_or_default())?;
            stdout().flush()?;
            left -= 1;
            Ok(token != end && left > 0)
        })?;
        (before, prompt) = ("\n".into(), if last == end { vec![end] } else { vec![last, end] });
    }
    Ok(())
}
