use phlox_cache::{DiskCache, Key};
use phlox_shape::ErrorKind;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

const FOLDER: &str = "PHLOX_TEST_FOLDER";

/// A folder that only this user can write to, whatever the umask.
fn private_folder() -> tempfile::TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap()
}

fn entry(folder: &Path, number: u8) -> PathBuf {
    folder.join(format!("{}.entry", Key::of(&number)))
}

fn partial_files(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|kind| kind == "partial")).collect()
}

fn age(path: &Path, seconds: u64) {
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

/// Runs one of these tests in another process, where it finds the folder in its environment.
fn child(test: &str, folder: &Path) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(FOLDER, folder).stdout(Stdio::null()).spawn().unwrap()
}

#[test]
fn makes_a_private_folder_and_refuses_a_shared_one() {
    let root = private_folder();
    let (folder, mode) =
        (root.path().join("a/b"), |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777);
    let cache = DiskCache::open(&folder, 1000).unwrap();
    cache.put(Key::of(&1u8), b"code").unwrap();
    assert_eq!((mode(&folder), mode(&entry(&folder, 1))), (0o700, 0o600));
    fs::set_permissions(entry(&folder, 1), Permissions::from_mode(0o666)).unwrap();
    assert_eq!(cache.get(Key::of(&1u8)), None);
    for shared in [0o770, 0o707, 0o1777] {
        fs::set_permissions(&folder, Permissions::from_mode(shared)).unwrap();
        assert_eq!(DiskCache::open(&folder, 1000).unwrap_err().kind(), ErrorKind::FailedPrecondition);
    }
}

#[test]
fn flipped_truncated_and_foreign_entries_are_misses() {
    let folder = private_folder();
    let (cache, key, path) =
        (DiskCache::open(&folder, 1000).unwrap(), Key::of(&1u8), entry(folder.path(), 1));
    cache.put(key, b"some code").unwrap();
    let good = fs::read(&path).unwrap();
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 4;
        for bad in [&flipped, &good[..at]] {
            fs::write(&path, bad).unwrap();
            assert_eq!(cache.get(key), None);
        }
    }
    cache.put(key, b"some code").unwrap();
    fs::copy(&path, entry(folder.path(), 2)).unwrap();
    assert_eq!((cache.get(key).unwrap(), cache.get(Key::of(&2u8))), (b"some code".into(), None));
}

#[test]
fn evicts_the_least_recently_read_and_leaves_other_files() {
    let folder = private_folder();
    let (cache, other) = (DiskCache::open(&folder, 3 * 132).unwrap(), folder.path().join("notes.entry"));
    fs::write(&other, [0; 1000]).unwrap();
    for number in 0..3u8 {
        cache.put(Key::of(&number), &[number; 100]).unwrap();
        age(&entry(folder.path(), number), 100 - u64::from(number));
    }
    cache.get(Key::of(&0u8)).unwrap();
    cache.put(Key::of(&3u8), &[3; 100]).unwrap();
    cache.put(Key::of(&4u8), &[4; 1000]).unwrap();
    assert_eq!(
        [0u8, 1, 2, 3, 4].map(|number| cache.get(Key::of(&number)).is_some()),
        [true, false, true, true, false]
    );
    assert_eq!(cache.usage().map(|usage| (usage.entries, usage.bytes)), Ok((3, 3 * 132)));
    cache.clear().unwrap();
    assert!(cache.usage().unwrap().bytes == 0 && other.exists());
}

#[test]
fn a_killed_writer_leaves_no_bad_entry() {
    let (key, value) = (Key::of(&1u8), vec![1; 2 << 20]);
    if let Some(folder) = std::env::var_os(FOLDER) {
        let cache = DiskCache::open(folder, 1 << 30).unwrap();
        return (0..1000).for_each(|_| cache.put(key, &value).unwrap());
    }
    let folder = private_folder();
    let open = || DiskCache::open(&folder, 1 << 30).unwrap();
    while partial_files(folder.path()).is_empty() {
        let mut writer = child("disk::a_killed_writer_leaves_no_bad_entry", folder.path());
        while partial_files(folder.path()).is_empty() {
            assert_eq!(writer.try_wait().unwrap(), None);
        }
        writer.kill().and_then(|()| writer.wait()).unwrap();
        assert!(open().get(key).map_or(!entry(folder.path(), 1).exists(), |found| found == value));
    }
    // The remains go once they are too old to be a live writer's.
    open().put(key, b"again").unwrap();
    age(&partial_files(folder.path())[0], 3600);
    open().put(key, b"again").unwrap();
    assert_eq!((open().get(key).unwrap(), partial_files(folder.path())), (b"again".into(), vec![]));
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_and_no_signal() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    if let Some(folder) = std::env::var_os(FOLDER) {
        setrlimit(Resource::Fsize, Rlimit { current: Some(1000), maximum: Some(1000) }).unwrap();
        let cache = DiskCache::open(folder, 1 << 30).unwrap();
        assert!(cache.put(Key::of(&1u8), &[1; 969]).unwrap_err().message().contains("too large"));
        return cache.put(Key::of(&2u8), &[2; 968]).unwrap();
    }
    let folder = private_folder();
    let mut child = child("disk::a_limit_on_the_size_of_files_is_an_error_and_no_signal", folder.path());
    assert!(child.wait().unwrap().success() && entry(folder.path(), 2).exists());
}

#[test]
fn four_processes_share_a_folder() {
    const LIMIT: u64 = 100_000;
    if let Some(folder) = std::env::var_os(FOLDER) {
        let (cache, mut hits) = (DiskCache::open(folder, LIMIT).unwrap(), 0);
        for step in 0..600usize {
            let number = (step / 2 * 7 % 16) as u8;
            let (key, value) = (Key::of(&number), vec![number; 10_000]);
            match cache.get(key) {
                Some(found) => {
                    assert!(found == value, "entry {number} is wrong");
                    hits += 1;
                }
                None => cache.put(key, &value).unwrap(),
            }
        }
        return assert!(hits > 0);
    }
    let root = private_folder();
    let folder = root.path().join("made by whoever is first");
    let children = [(); 4].map(|()| child("disk::four_processes_share_a_folder", &folder));
    assert_eq!(children.map(|mut child| child.wait().unwrap().success()), [true; 4]);
    let usage = DiskCache::open(&folder, LIMIT).unwrap().usage().unwrap();
    assert!(
        usage.entries > 0 && usage.bytes <= LIMIT * 3 / 2 && partial_files(&folder).is_empty(),
        "{usage:?}"
    );
}
