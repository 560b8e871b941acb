//! The limit that Linux's control groups put on this process's memory.
//!
//! Slurm and systemd set it on a group that is above the process's own, so every ancestor counts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

/// Where the hierarchies usually are, for a process that cannot read its table of mounts.
const USUAL_MOUNTS: &str = "0 0 0:0 / /sys/fs/cgroup rw - cgroup2 none rw
0 0 0:0 / /sys/fs/cgroup/memory rw - cgroup none memory";

/// The least limit, in the file system that starts at `root`.
pub(crate) fn memory_limit(root: &Path) -> Option<usize> {
    let groups = read(&root.join("proc/self/cgroup")).unwrap_or_default();
    let mounts = read(&root.join("proc/self/mountinfo")).unwrap_or_else(|| USUAL_MOUNTS.into());
    mounts.lines().filter_map(|mount| limit_under(root, mount, &groups)).min()
}

fn read(file: &Path) -> Option<String> {
    std::fs::read(file).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The least limit that one line of `mountinfo` leads to.
fn limit_under(root: &Path, mount: &str, groups: &str) -> Option<usize> {
    let (place, system) = mount.split_once(" - ")?;
    let mut paths = place.split(' ').skip(3).map(unescape);
    let (top, mount_point) = (paths.next()?, root.join(paths.next()?.strip_prefix("/").ok()?));
    // Version 2 has one hierarchy, which names no controller.
    let (controller, limit): (_, fn(&Path) -> Option<usize>) = match system.split(' ').collect::<Vec<_>>()[..]
    {
        ["cgroup2", ..] => ("", version_2),
        ["cgroup", _, options] if lists(options, "memory") => ("memory", version_1),
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers, controller).then_some(Path::new(group))
    });
    // A container sees only part of the hierarchy, and may not see its own place in it.
    let below = group.and_then(|group| group.strip_prefix(&top).ok());
    let below = below.filter(|path| path.components().all(|part| part != Component::ParentDir));
    below.unwrap_or(Path::new("")).ancestors().filter_map(|group| limit(&mount_point.join(group))).min()
}

fn lists(list: &str, name: &str) -> bool {
    list.split(',').any(|item| item == name)
}

fn version_2(group: &Path) -> Option<usize> {
    read(&group.join("memory.max"))?.trim().parse().ok()
}

/// The statistics also cover the ancestors that are out of sight.
fn version_1(group: &Path) -> Option<usize> {
    let [own, statistics] =
        ["memory.limit_in_bytes", "memory.stat"].map(|file| read(&group.join(file)).unwrap_or_default());
    let inherited = statistics.lines().filter_map(|line| line.strip_prefix("hierarchical_memory_limit "));
    inherited.chain([own.trim()]).filter_map(|bytes| bytes.parse().ok()).min()
}

/// `mountinfo` writes a space or a backslash as a backslash and three octal digits.
fn unescape(field: &str) -> PathBuf {
    let mut parts = field.split('\\');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let (code, rest) = part.split_at_checked(3).unwrap_or(("", part));
        bytes.extend(u8::from_str_radix(code, 8).into_iter().chain(rest.bytes()));
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIFIED: &str = "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    fn limit(groups: &str, mounts: Option<&str>, files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        let mounts = mounts.map(|mounts| ("proc/self/mountinfo", mounts));
        for (file, text) in files.iter().copied().chain(mounts).chain([("proc/self/cgroup", groups)]) {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, format!("{text}\n")).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn the_least_of_the_group_and_its_ancestors_counts() {
        let files = [
            ("cg/slurm/memory.max", "9000"),
            ("cg/slurm/job:7/memory.max", "4000"),
            ("cg/slurm/job:7/step/memory.max", "max"),
            ("cg/slurm/job:7/step/task/memory.max", "6000"),
            ("cg/slurm/job:8/memory.max", "1000"),
            ("memory.max", "1"),
        ];
        for (group, expected) in [
            ("/slurm/job:7/step/task", Some(4000)),
            ("/slurm/job:8", Some(1000)),
            ("/slurm/other", Some(9000)),
            ("/", None),
            ("/../outside", None),
        ] {
            assert_eq!(limit(&format!("1:cpu:/slurm/job:8\n0::{group}"), Some(UNIFIED), &files), expected);
        }
    }

    #[test]
    fn version_1_follows_the_memory_controller() {
        let mounts = format!(
            "{UNIFIED}\n31 1 0:27 / /cpu rw - cgroup cgroup rw,cpu\n32 1 0:28 / /v\\0401 rw - cgroup cgroup rw,blkio,memory"
        );
        let files = [
            ("v 1/memory.limit_in_bytes", "9223372036854771712"),
            ("v 1/job/memory.limit_in_bytes", "3000"),
            ("v 1/job/step/memory.limit_in_bytes", "9223372036854771712"),
            ("v 1/other/memory.limit_in_bytes", "2"),
            ("cpu/memory.limit_in_bytes", "1"),
        ];
        assert_eq!(limit("5:cpu:/other\n4:blkio,memory:/job/step\n0::/", Some(&mounts), &files), Some(3000));
    }

    #[test]
    fn a_container_sees_part_of_the_hierarchy() {
        let mount = Some(r"32 1 0:28 /pod\134x2d1 /cg ro - cgroup cgroup rw,memory");
        let files = [
            ("cg/memory.limit_in_bytes", "8000"),
            ("cg/memory.stat", "cache 1\nhierarchical_memory_limit 7000"),
            ("cg/service/memory.limit_in_bytes", "5000"),
        ];
        assert_eq!(limit(r"4:memory:/pod\x2d1/service", mount, &files), Some(5000));
        assert_eq!(limit("4:memory:/", mount, &files), Some(7000));
        assert_eq!(limit("", None, &[("sys/fs/cgroup/memory.max", "2000")]), Some(2000));
    }
}
