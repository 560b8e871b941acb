//! How to make a plugin's client.

use crate::{Attribute, CacheOptions, Node};
use phlox_shape::{Result, ensure};
use std::collections::BTreeMap;

/// How to make a [`Plugin`](crate::Plugin)'s client. What is not set is left to the plugin.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PluginOptions {
    /// The options of XLA's GPU plugins.
    pub gpu: GpuOptions,
    /// This process's place among several.
    pub node: Option<Node>,
    /// Any other options, by the plugin's names for them.
    pub named: BTreeMap<String, Attribute>,
    /// Makes transfers and launches finish before they return, unless a launch asks to be queued.
    pub synchronous: bool,
    /// Where compiled programs are kept.
    pub cache: CacheOptions,
}

/// What gives out a GPU's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GpuAllocator {
    /// The plugin's choice.
    Default,
    /// The driver, for each buffer. It is slow, and holds no more than is in use.
    Platform,
    /// A pool with best fit and coalescing.
    Bfc,
    /// CUDA's stream-ordered allocator.
    CudaAsync,
}

/// The options of XLA's GPU plugins.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GpuOptions {
    /// What gives out memory.
    pub allocator: Option<GpuAllocator>,
    /// The share of each GPU's memory that may be used. More than 1 needs the plugin's unified memory.
    pub memory_fraction: Option<f32>,
    /// Whether to take all of that share at the start.
    pub preallocate: Option<bool>,
    /// The local hardware ids of the only GPUs to use.
    pub visible_devices: Option<Vec<u32>>,
    /// Whether transfers from the host go through pinned memory.
    pub pinned_staging: Option<bool>,
}

impl GpuAllocator {
    fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Platform => "platform",
            Self::Bfc => "bfc",
            Self::CudaAsync => "cuda_async",
        }
    }
}

impl PluginOptions {
    /// Every option, by the plugin's name for it.
    pub(super) fn by_name(&self) -> Result<BTreeMap<String, Attribute>> {
        let GpuOptions { allocator, memory_fraction, preallocate, visible_devices, pinned_staging } =
            &self.gpu;
        if let Some(fraction) = memory_fraction {
            ensure!(
                fraction.is_finite() && *fraction > 0.0,
                "the memory fraction must be positive, not {fraction}"
            );
        }
        let ids = |ids: &Vec<u32>| Attribute::Integers(ids.iter().map(|&id| id.into()).collect());
        let typed = [
            ("allocator", allocator.map(|allocator| Attribute::Text(allocator.name().into()))),
            ("memory_fraction", memory_fraction.map(Attribute::Float)),
            ("preallocate", preallocate.map(Attribute::Boolean)),
            ("visible_devices", visible_devices.as_ref().map(ids)),
            ("should_stage_host_to_device_transfers", pinned_staging.map(Attribute::Boolean)),
            ("node_id", self.node.as_ref().map(|node| Attribute::Integer(node.id().into()))),
            ("num_nodes", self.node.as_ref().map(|node| Attribute::Integer(node.count().into()))),
        ];
        let mut all = self.named.clone();
        for (name, value) in typed.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            ensure!(all.insert(name.into(), value).is_none(), "the option `{name}` is given twice");
        }
        Ok(all)
    }
}
