//! The flags that several commands share.

use crate::input::{Files, Input};
use crate::sizes::Sizes;
use anyhow::{Context, Result, ensure};
use phlox_client::memory::Limit;
use phlox_client::{
    Attribute, Client, ClientOptions, CompileOptions, Cpu, Executable, Plugin, PluginOptions,
};
use phlox_shape::{Literal, Shape};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How to compile.
#[derive(clap::Args)]
pub struct Target {
    /// Keep denormal numbers, in place of flushing them to zero
    #[arg(long)]
    keep_denormals: bool,
    /// The newest instructions to use: baseline (x86-64), avx2 (x86-64-v3) or avx512 (x86-64-v4). Arm has only the first
    #[arg(long, value_name = "NAME")]
    cpu: Option<Cpu>,
    /// The number of replicas, each with arguments and results of its own [default: the module's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    replicas: Option<u16>,
    /// The number of partitions, over which the module's shardings spread its arrays [default: the module's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    partitions: Option<u16>,
    #[command(flatten)]
    sizes: Sizes,
}

impl Target {
    /// Reads a module, and gives it the numbers of replicas and partitions.
    pub fn read(&self, path: &Path, files: Option<&Files>) -> Result<Input> {
        let mut input = Input::read(path, &self.sizes, files)?;
        let own = (input.module().replicas, input.module().partitions);
        let counts = (self.replicas.map_or(own.0, usize::from), self.partitions.map_or(own.1, usize::from));
        match &mut input {
            Input::Source(snapshot) => (snapshot.module.replicas, snapshot.module.partitions) = counts,
            Input::Saved(_) => ensure!(
                counts == own,
                "the executable was saved for {} replicas of {} partitions",
                own.0,
                own.1
            ),
        }
        Ok(input)
    }

    /// The flags, on top of a saved executable's own options.
    pub fn options(&self, input: &Input) -> CompileOptions {
        let mut options = input.saved().map(|saved| saved.options()).unwrap_or_else(|| {
            // The files are in C order, so any reordering is the program's work, and is timed with it.
            let (mut options, entry) = (CompileOptions::default(), input.module().entry());
            options.argument_layouts =
                Some(entry.parameter_shapes().iter().map(Shape::without_layout).collect());
            options.result_layout = Some(entry.result_shape().without_layout());
            options
        });
        options.keep_denormals |= self.keep_denormals;
        options.cpu = self.cpu.or(options.cpu);
        options
    }
}

/// Whose devices to use.
#[derive(clap::Args)]
pub struct Platform {
    /// Use the devices of the PJRT plugin in this shared library, such as a GPU's
    #[arg(long, value_name = "LIBRARY")]
    plugin: Option<PathBuf>,
    /// An option for the plugin, such as allocator=bfc, preallocate=false, memory_fraction=0.5 or visible_devices=[0,2]
    #[arg(long, value_name = "NAME=VALUE", requires = "plugin", value_parser = plugin_option)]
    plugin_option: Vec<(String, Attribute)>,
}

/// The value's form gives its type. Quotes make any value text.
fn plugin_option(text: &str) -> Result<(String, Attribute)> {
    let (name, text) = text.split_once('=').context("expected NAME=VALUE")?;
    let within = |open, close| text.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
    let value = if let Some(list) = within('[', ']') {
        Attribute::Integers(
            list.split_terminator(',').map(|item| item.trim().parse()).collect::<Result<_, _>>()?,
        )
    } else {
        let typed = text.parse().map(Attribute::Boolean).or_else(|_| text.parse().map(Attribute::Integer));
        let typed = typed.or_else(|_| text.parse().map(Attribute::Float));
        typed.unwrap_or_else(|_| Attribute::Text(within('"', '"').unwrap_or(text).into()))
    };
    Ok((name.into(), value))
}

impl Platform {
    pub fn is_plugin(&self) -> bool {
        self.plugin.is_some()
    }

    pub fn plugin(&self) -> Result<Option<Plugin>> {
        Ok(self.plugin.as_ref().map(Plugin::load).transpose()?)
    }

    /// The flags, with what applies of the CPU's options.
    pub fn options(&self, cpu: &ClientOptions) -> PluginOptions {
        let mut options = PluginOptions::default();
        (options.synchronous, options.cache) = (cpu.synchronous, cpu.cache.clone());
        options.named.extend(self.plugin_option.iter().cloned());
        options
    }
}

/// How to compile and run.
#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub platform: Platform,
    /// The threads that work on a run [default: one for each core]
    #[arg(long, value_name = "N", conflicts_with = "plugin", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
    /// The most memory for arguments, results and temporary arrays, such as 1048576, 512M or 80%
    #[arg(long, value_name = "BYTES", conflicts_with = "plugin")]
    memory_limit: Option<Limit>,
    /// Keep compiled code in this folder, and look for it there first [default: PHLOX_CACHE_DIR]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

impl Settings {
    pub fn client(&self, input: &Input) -> Result<Client> {
        let mut options = input.client_options();
        (options.threads, options.memory.limit) = (self.threads.map(usize::from), self.memory_limit);
        options.cache.folder = self.cache_dir.clone().or(options.cache.folder);
        Ok(match self.platform.plugin()? {
            Some(plugin) => plugin.client(&self.platform.options(&options))?,
            None => Client::new(&options)?,
        })
    }

    /// The reference evaluator's result.
    pub fn interpret(&self, input: &Input, arguments: &[Literal]) -> Result<Literal> {
        let mut options = phlox_interpreter::Options::default();
        options.keep_denormals = self.target.options(input).keep_denormals;
        options.custom_calls = Some(std::sync::Arc::new(crate::calls::BuiltIn));
        crate::reference::evaluate(input, arguments, &options)
    }

    pub fn executable(&self, client: &Client, input: &Input) -> Result<Executable> {
        let options = self.target.options(input);
        Ok(match input.saved().filter(|saved| saved.options() == options) {
            Some(saved) => client.load(saved)?,
            None => client.compile(input.module(), &options)?,
        })
    }
}

/// Reads a number of seconds.
pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
