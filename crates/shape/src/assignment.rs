//! Which device runs each replica and partition.

use crate::{Result, devices::device_count, ensure};

/// The device that runs each partition of each replica. No device runs two.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceAssignment {
    partitions: usize,
    devices: Vec<usize>,
}

impl DeviceAssignment {
    /// An assignment of `devices`, which lists each replica's partitions in turn.
    pub fn new(replicas: usize, partitions: usize, devices: Vec<usize>) -> Result<Self> {
        let (count, listed) = (device_count(&[replicas, partitions])?, devices.len());
        ensure!(
            count == listed,
            "{replicas} replicas of {partitions} partitions need {count} devices, not {listed}"
        );
        let mut seen = std::collections::BTreeSet::new();
        for device in &devices {
            ensure!(seen.insert(device), "device {device} appears twice in an assignment");
        }
        Ok(Self { partitions, devices })
    }

    /// XLA's default: devices count up from 0 through the replicas of each partition in turn.
    pub fn default_placement(replicas: usize, partitions: usize) -> Result<Self> {
        let places = 0..device_count(&[replicas, partitions])?;
        Ok(Self { partitions, devices: places.map(|i| i % partitions * replicas + i / partitions).collect() })
    }

    /// The number of replicas.
    pub fn replicas(&self) -> usize {
        self.devices.len() / self.partitions
    }

    /// The number of partitions.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// The devices of each replica's partitions in turn.
    pub fn devices(&self) -> &[usize] {
        &self.devices
    }

    /// The device that runs one partition of one replica, if there is such a pair.
    pub fn device(&self, replica: usize, partition: usize) -> Option<usize> {
        self.devices.chunks(self.partitions).nth(replica)?.get(partition).copied()
    }

    /// The replica and the partition that `device` runs, if it runs any.
    pub fn place(&self, device: usize) -> Option<(usize, usize)> {
        let index = self.devices.iter().position(|&id| id == device)?;
        Some((index / self.partitions, index % self.partitions))
    }
}
