//! Ways to divide the partitions into equal classes. A mesh axis is one, but no mesh is needed to work with them.

use std::rc::Rc;

/// Gives each device a coordinate below a count, each coordinate to equally many. The default has the count 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Split(Option<Rc<(usize, Vec<usize>)>>);

pub(super) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// For each key, how many equal ones precede it.
pub(super) fn ranks(keys: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut seen = rustc_hash::FxHashMap::<_, usize>::default();
    keys.map(|key| *seen.entry(key).and_modify(|count| *count += 1).or_insert(0)).collect()
}

impl Split {
    /// The split with these coordinates, if they are spread evenly.
    pub fn new(count: usize, coordinates: Vec<usize>) -> Option<Self> {
        let each = coordinates.len() / count;
        let is_even = each * count == coordinates.len()
            && ranks(coordinates.iter().copied()).iter().all(|&rank| rank < each);
        is_even.then(|| Self::unchecked(count, coordinates))
    }

    fn unchecked(count: usize, coordinates: Vec<usize>) -> Self {
        Self((count > 1).then(|| Rc::new((count, coordinates))))
    }

    /// Each device in a class of its own.
    pub fn full(devices: usize) -> Self {
        Self::unchecked(devices, (0..devices).collect())
    }

    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(1, |split| split.0)
    }

    pub fn is_whole(&self) -> bool {
        self.0.is_none()
    }

    pub fn of(&self, device: usize) -> usize {
        self.0.as_ref().map_or(0, |split| split.1[device])
    }

    fn coordinates(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|split| split.1.iter().copied())
    }

    /// The leading part with `count` classes, which divides the count.
    pub fn major(&self, count: usize) -> Self {
        match self.count() / count {
            1 => self.clone(),
            minor => Self::unchecked(count, self.coordinates().map(|c| c / minor).collect()),
        }
    }

    /// What is left after [`Split::major`].
    pub fn after(&self, count: usize) -> Self {
        let minor = self.count() / count;
        if count == 1 {
            self.clone()
        } else {
            Self::unchecked(minor, self.coordinates().map(|c| c % minor).collect())
        }
    }

    /// This, with each class divided by `minor`, if the two are independent.
    pub fn then(&self, minor: &Self) -> Option<Self> {
        if self.is_whole() || minor.is_whole() {
            return Some(if self.is_whole() { minor } else { self }.clone());
        }
        let coordinates = self.coordinates().zip(minor.coordinates()).map(|(a, b)| a * minor.count() + b);
        Self::new(self.count() * minor.count(), coordinates.collect())
    }

    /// All of them in turn, if they are independent.
    pub fn chain<'a>(splits: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        splits.into_iter().try_fold(Self::default(), |so_far, next| so_far.then(next))
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        prefix.is_whole()
            || self.count().is_multiple_of(prefix.count()) && self.major(prefix.count()) == *prefix
    }

    /// The longest split that both start with.
    pub fn common(&self, other: &Self) -> Self {
        let most = gcd(self.count(), other.count());
        let prefixes =
            (2..=most).rev().filter(|&count| most.is_multiple_of(count)).map(|count| self.major(count));
        prefixes.into_iter().find(|prefix| other.starts_with(prefix)).unwrap_or_default()
    }

    /// The classes that both tell apart between them, numbered in order of appearance. Uneven ones become single devices.
    pub fn join(&self, other: &Self) -> Self {
        let devices = self.coordinates().count().max(other.coordinates().count());
        let mut numbers = rustc_hash::FxHashMap::default();
        let mut number = |device| {
            let next = numbers.len();
            *numbers.entry((self.of(device), other.of(device))).or_insert(next)
        };
        let coordinates = (0..devices).map(&mut number).collect();
        Self::new(numbers.len().max(1), coordinates).unwrap_or_else(|| Self::full(devices))
    }

    /// The same classes, numbered in order of appearance.
    pub fn unordered(&self) -> Self {
        self.join(&Self::default())
    }

    /// The split that makes this one's classes out of those of `part`, if each of those is a union of them.
    pub fn beyond(&self, part: &Self) -> Option<Self> {
        let classes = Some(self.join(part)).filter(|joined| joined.count() == self.count())?;
        let mut parts = vec![0; self.count()];
        classes.coordinates().enumerate().for_each(|(device, class)| parts[class] = part.of(device));
        let numbers = ranks(parts.into_iter());
        Self::new(self.count() / part.count(), classes.coordinates().map(|class| numbers[class]).collect())
    }

    /// Groups that each hold one device for each coordinate, in order, and that are alike under `fixed`.
    /// The two must be independent.
    pub fn groups(&self, fixed: &Self) -> Vec<Vec<usize>> {
        let (devices, count) = (self.coordinates().count(), self.count());
        let copies = ranks((0..devices).map(|device| fixed.of(device) * count + self.of(device)));
        let mut groups = vec![vec![0; count]; devices / count];
        for (device, copy) in copies.into_iter().enumerate() {
            groups[copy * fixed.count() + fixed.of(device)][self.of(device)] = device;
        }
        groups.sort_unstable();
        groups
    }
}
