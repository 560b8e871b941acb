//! A loaded program with its arguments on the devices, to be run any number of times.

use crate::input::{Files, Input};
use crate::settings::Settings;
use anyhow::Result;
use phlox_client::memory::Limit;
use phlox_client::{Argument, Buffer, Client, Device, Donation, Executable, ExecuteOptions, Execution};
use phlox_shape::Literal;
use std::time::{Duration, Instant};

pub struct Session {
    pub executable: Executable,
    /// From the parsed module to the loaded code.
    pub compile_time: Duration,
    /// Whether the devices are GPUs.
    pub is_gpu: bool,
    pub client: Client,
    pub devices: Vec<Device>,
    /// A list for each device.
    arguments: Vec<Vec<Buffer>>,
    is_sharded: bool,
}

/// The results of [`Input::copies`] as one value.
pub fn pack(mut results: Vec<Literal>) -> Literal {
    if results.len() == 1 { results.remove(0) } else { Literal::Tuple(results) }
}

impl Session {
    pub fn new(files: &Files, settings: &Settings) -> Result<Self> {
        let input = files.module(&settings.target)?;
        // Bad files are reported before the wait for the compiler, and a bad module before seeded arguments are made.
        Self::start(&input, files.given(&input)?, settings)
    }

    /// The arguments are seeded unless they are given.
    pub fn start(input: &Input, given: Option<Vec<Literal>>, settings: &Settings) -> Result<Self> {
        let client = settings.client(input)?;
        let start = Instant::now();
        let executable = settings.executable(&client, input)?;
        let (compile_time, is_sharded) = (start.elapsed(), input.is_sharded());
        let devices = match executable.addressable_devices() {
            [] => client.addressable_devices()[..1].to_vec(),
            assigned => assigned.to_vec(),
        };
        // The values are made on the host, and a plugin may know of no limit.
        let limit = devices[0].memory_stats().map_or(usize::MAX, |stats| stats.limit);
        let limit = limit.saturating_mul(devices.len()).min(Limit::Fraction(1.0).bytes()?);
        let (values, mut arguments) = (given.map_or_else(|| input.seeded(limit), Ok)?, Vec::new());
        for (copy, device) in devices.iter().enumerate().take(input.copies()) {
            let share = input.share(&values, copy);
            match is_sharded {
                true => arguments.extend(executable.shard(copy, share)?),
                false => arguments.push(device.put_leaves(&Literal::Tuple(share.to_vec()))?),
            }
        }
        let is_gpu = matches!(client.platform_name(), "cuda" | "rocm" | "gpu");
        Ok(Self { executable, compile_time, is_gpu, client, devices, arguments, is_sharded })
    }

    fn execute(&self, arguments: &[Vec<Argument>], options: &ExecuteOptions) -> Result<Vec<Execution>> {
        Ok(match self.executable.assignment() {
            Some(_) => {
                self.executable.execute(&arguments.iter().map(Vec::as_slice).collect::<Vec<_>>(), options)?
            }
            None => vec![self.executable.execute_portable(&self.devices[0], &arguments[0], options)?],
        })
    }

    /// Runs once, using up the arguments.
    pub fn finish(self) -> Result<Literal> {
        let arguments: Vec<_> =
            self.arguments.iter().map(|list| list.iter().map(Argument::Donate).collect()).collect();
        let executions = self.execute(&arguments, &ExecuteOptions::default())?;
        executions.iter().try_for_each(|execution| execution.done().wait())?;
        let lists: Vec<_> = executions.iter().map(Execution::results).collect();
        let results: Result<_, _> = match self.is_sharded {
            true => lists
                .chunks(self.executable.partitions())
                .map(|replica| self.executable.assemble(replica))
                .collect(),
            false => executions.iter().map(Execution::to_literal).collect(),
        };
        Ok(pack(results?))
    }

    /// Runs until weights have their packed form, which takes three runs, unless those would take long.
    pub fn warm_up(&self, options: &ExecuteOptions) -> Result<()> {
        if self.time(options)? < Duration::from_secs(2) {
            self.time(options)?;
            self.time(options)?;
        }
        Ok(())
    }

    /// Runs once, and gives the time until the results were ready. An argument that must be donated is copied first.
    pub fn time(&self, options: &ExecuteOptions) -> Result<Duration> {
        let copy = |list: &Vec<Buffer>| {
            let required =
                self.executable.parameters().iter().map(|parameter| parameter.donation == Donation::Required);
            let copies = list
                .iter()
                .zip(required)
                .map(|(buffer, is)| is.then(|| buffer.copy_to(buffer.device())).transpose());
            copies.collect::<Result<Vec<_>, _>>()
        };
        let copies = self.arguments.iter().map(copy).collect::<Result<Vec<_>, _>>()?;
        let lists = copies.iter().zip(&self.arguments).map(|(copies, list)| {
            copies
                .iter()
                .zip(list)
                .map(|(copy, buffer)| copy.as_ref().map_or(Argument::Keep(buffer), Argument::Donate))
                .collect()
        });
        let arguments: Vec<_> = lists.collect();
        let start = Instant::now();
        let executions = self.execute(&arguments, options)?;
        executions.iter().try_for_each(|execution| execution.done().wait())?;
        Ok(start.elapsed())
    }
}
