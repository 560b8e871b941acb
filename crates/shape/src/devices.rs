//! Lists and groups of device numbers. A few bytes of a file can describe a long one, so they stay as brief in memory.

use crate::{Result, ensure};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The most devices that a brief description may stand for.
const MAX_DEVICES: usize = 1 << 17;

/// Lists up to this length are written in full, which older readers and people understand best.
const MAX_WRITTEN_IN_FULL: usize = 64;

pub(crate) fn device_count(dims: &[usize]) -> Result<usize> {
    let count = dims.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    ensure!((1..=MAX_DEVICES).contains(&count), "a grid of {dims:?} needs 1 to {MAX_DEVICES} devices");
    Ok(count)
}

/// A list of device numbers, which is cheap to clone. One that counts through a grid takes no memory for each device.
///
/// ```
/// use phlox_shape::DeviceList;
///
/// assert_eq!(DeviceList::iota(&[2, 3], &[1, 0])?, DeviceList::from(vec![0, 3, 1, 4, 2, 5]));
/// # Ok::<(), phlox_shape::Error>(())
/// ```
#[derive(Clone)]
pub struct DeviceList(Arc<Form>);

/// Every list that a `Count` can describe is one, so equal lists have equal forms or none.
enum Form {
    Count(Order),
    Listed(Vec<usize>),
    Reordered(DeviceList, Order),
}

/// The (size, stride) of each dimension of a transposed grid, fastest first. No two could be merged, and no size is 1.
#[derive(PartialEq, Eq, Hash)]
struct Order(Vec<(usize, usize)>);

impl Order {
    fn new(dims: &[usize], permutation: &[usize]) -> Result<Self> {
        device_count(dims)?;
        let mut sorted = permutation.to_vec();
        sorted.sort_unstable();
        ensure!(sorted.into_iter().eq(0..dims.len()), "{permutation:?} does not permute {dims:?}");
        let mut steps: Vec<(usize, usize)> = Vec::new();
        for &d in permutation.iter().rev().filter(|&&d| dims[d] > 1) {
            let stride = dims[d + 1..].iter().product();
            match steps.last_mut() {
                Some(last) if last.0 * last.1 == stride => last.0 *= dims[d],
                _ => steps.push((dims[d], stride)),
            }
        }
        Ok(Self(steps))
    }

    /// The order that gives the same numbers as `list`, if there is one.
    fn of(list: &DeviceList) -> Option<Self> {
        let (mut steps, mut covered, len) = (Vec::new(), 1, list.len());
        while covered < len {
            let stride = list.at(covered);
            let size = (0..len / covered).take_while(|i| Some(list.at(i * covered)) == i.checked_mul(stride));
            let size = Some(size.count()).filter(|&size| size > 1)?;
            steps.push((size, stride));
            covered *= size;
        }
        let mut by_stride = steps.clone();
        by_stride.sort_unstable_by_key(|&(_, stride)| stride);
        let dense =
            by_stride.iter().try_fold(1, |next, &(size, stride)| (stride == next).then(|| next * size));
        let order = Self(steps);
        (dense == Some(len) && (0..len).all(|i| order.at(i) == list.at(i))).then_some(order)
    }

    fn len(&self) -> usize {
        self.0.iter().map(|&(size, _)| size).product()
    }

    fn at(&self, place: usize) -> usize {
        let step = |(rest, sum), &(size, stride)| (rest / size, sum + rest % size * stride);
        self.0.iter().fold((place, 0), step).1
    }
}

impl DeviceList {
    /// The numbers that result from counting through an array of `dims` and transposing it.
    pub fn iota(dims: &[usize], permutation: &[usize]) -> Result<Self> {
        Ok(Self(Arc::new(Form::Count(Order::new(dims, permutation)?))))
    }

    fn from_form(form: Form) -> Self {
        let list = Self(Arc::new(form));
        Order::of(&list).map_or(list, |order| Self(Arc::new(Form::Count(order))))
    }

    /// The list after it is laid out as an array of `dims`, which must have as many places, and transposed.
    pub(crate) fn transposed(&self, dims: &[usize], permutation: &[usize]) -> Result<Self> {
        let order = Order::new(dims, permutation)?;
        Ok(match self.order() {
            _ if order.0.len() < 2 => self.clone(),
            Some(own) if own.0.len() < 2 => Self(Arc::new(Form::Count(order))),
            _ => Self::from_form(Form::Reordered(self.clone(), order)),
        })
    }

    fn order(&self) -> Option<&Order> {
        if let Form::Count(order) = &*self.0 { Some(order) } else { None }
    }

    fn at(&self, place: usize) -> usize {
        match &*self.0 {
            Form::Count(order) => order.at(place),
            Form::Listed(devices) => devices[place],
            Form::Reordered(list, order) => list.at(order.at(place)),
        }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        match &*self.0 {
            Form::Count(order) | Form::Reordered(_, order) => order.len(),
            Form::Listed(devices) => devices.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device at a place in the list.
    pub fn get(&self, place: usize) -> Option<usize> {
        (place < self.len()).then(|| self.at(place))
    }

    /// The devices, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator + Clone {
        (0..self.len()).map(|place| self.at(place))
    }

    /// A device that is in the list twice, if there is one.
    pub(crate) fn repeated(&self) -> Option<usize> {
        match &*self.0 {
            Form::Count(_) => None,
            Form::Reordered(list, _) => list.repeated(),
            Form::Listed(devices) => {
                let mut sorted = devices.clone();
                sorted.sort_unstable();
                sorted.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
            }
        }
    }

    /// The arguments of [`DeviceList::iota`] that give this list, if it is long enough to be written that way.
    #[doc(hidden)]
    pub fn briefly(&self) -> Option<(Vec<usize>, Vec<usize>)> {
        let steps = &self.order().filter(|_| self.len() > MAX_WRITTEN_IN_FULL)?.0;
        let permutation: Vec<_> =
            steps.iter().rev().map(|step| steps.iter().filter(|other| other.1 > step.1).count()).collect();
        let mut dims = vec![0; steps.len()];
        permutation.iter().zip(steps.iter().rev()).for_each(|(&d, &(size, _))| dims[d] = size);
        Some((dims, permutation))
    }
}

impl Default for DeviceList {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<usize>> for DeviceList {
    fn from(devices: Vec<usize>) -> Self {
        // Nothing longer could be read back in the brief form.
        let is_long = devices.len() > MAX_DEVICES;
        if is_long { Self(Arc::new(Form::Listed(devices))) } else { Self::from_form(Form::Listed(devices)) }
    }
}

impl FromIterator<usize> for DeviceList {
    fn from_iter<I: IntoIterator<Item = usize>>(devices: I) -> Self {
        Vec::from_iter(devices).into()
    }
}

impl PartialEq for DeviceList {
    fn eq(&self, other: &Self) -> bool {
        self.order() == other.order() && (self.order().is_some() || self.iter().eq(other.iter()))
    }
}

impl Eq for DeviceList {}

impl Hash for DeviceList {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.len(), self.order()).hash(state);
        if self.order().is_none() {
            self.iter().for_each(|device| device.hash(state));
        }
    }
}

impl fmt::Debug for DeviceList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// The groups of devices that do a collective together.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct DeviceGroups {
    members: DeviceList,
    /// Each run of groups of one size, as (count, size).
    runs: Vec<(usize, usize)>,
}

impl DeviceGroups {
    /// Cuts a list into `count` groups of `size`.
    pub fn even(members: DeviceList, count: usize, size: usize) -> Result<Self> {
        let listed = members.len();
        ensure!(
            size > 0 && count.checked_mul(size) == Some(listed),
            "{listed} devices do not make {count} groups of {size}"
        );
        Ok(Self { members, runs: Vec::from_iter((count > 0).then_some((count, size))) })
    }

    /// The number of groups.
    pub fn len(&self) -> usize {
        self.runs.iter().map(|&(count, _)| count).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The members of all groups, one group after another.
    pub fn members(&self) -> &DeviceList {
        &self.members
    }

    /// The size of the first group, and of each that differs from the one before.
    #[doc(hidden)]
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().map(|&(_, size)| size)
    }

    /// The groups, in order.
    pub fn iter(&self) -> impl Iterator<Item = Vec<usize>> + Clone {
        let mut members = self.members.iter();
        let sizes = self.runs.iter().flat_map(|&(count, size)| std::iter::repeat_n(size, count));
        sizes.map(move |size| members.by_ref().take(size).collect())
    }

    /// The (count, size) that [`DeviceGroups::even`] would be given, if the groups are alike.
    #[doc(hidden)]
    pub fn grid(&self) -> Option<(usize, usize)> {
        if let [only] = self.runs[..] { Some(only) } else { None }
    }
}

impl FromIterator<Vec<usize>> for DeviceGroups {
    fn from_iter<I: IntoIterator<Item = Vec<usize>>>(groups: I) -> Self {
        let (mut members, mut runs) = (Vec::new(), Vec::<(usize, usize)>::new());
        for group in groups {
            match runs.last_mut() {
                Some((count, size)) if *size == group.len() => *count += 1,
                _ => runs.push((1, group.len())),
            }
            members.extend(group);
        }
        Self { members: members.into(), runs }
    }
}

impl From<Vec<Vec<usize>>> for DeviceGroups {
    fn from(groups: Vec<Vec<usize>>) -> Self {
        groups.into_iter().collect()
    }
}

impl fmt::Debug for DeviceGroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
