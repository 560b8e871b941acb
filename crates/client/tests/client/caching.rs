use crate::*;
use phlox_client::Argument::Keep;
use phlox_client::Cpu;
use phlox_client::shape::{ArrayShape, DeviceAssignment, ElementType, Layout, Shape};
use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

fn works(client: &Client) {
    assert_eq!(get(&compile(client, ADD).run(&[Keep(&put(&client.devices()[0], 1.0)); 2]).unwrap()[0]), 2.0);
}

/// A folder that only this user can write to, whatever the umask.
fn private_folder() -> tempfile::TempDir {
    tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir().unwrap()
}

fn on_disk(folder: &Path) -> Client {
    client_with(|options| options.cache.folder = Some(folder.into()))
}

/// CPU only: a plugin's code keeps the names that it was compiled with.
#[test]
fn names_metadata_and_numbering_do_not_matter() {
    let first = "HloModule first
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    ENTRY main { x = f32[4] parameter(0)  zero = f32[] constant(0)  ROOT y = f32[] reduce(x, zero), dimensions={0}, to_apply=add }";
    let second = "HloModule second
    unused { ROOT u = s32[] constant(1) }
    plus { p = f32[] parameter(0)  q = f32[] parameter(1)  ROOT r = f32[] add(p, q), metadata={op_name=\"sum\"} }
    ENTRY top { v = f32[4] parameter(0)  nil = f32[] constant(0)  ROOT total = f32[] reduce(v, nil), dimensions={0}, to_apply=plus }";
    let client = setup().0;
    let [first, second] = [first, second].map(|text| compile(&client, text));
    assert_eq!((first.fingerprint(), second.name()), (second.fingerprint(), "second"));
    assert!(second.optimised_module().unwrap().to_string().contains("total"));
    let stats = client.cache_stats();
    assert!(
        (stats.hits, stats.misses, stats.entries) == (1, 1, 1)
            && stats.bytes > 0
            && !stats.compile_time.is_zero()
    );
}

on_both!(each_option_and_each_edit_changes_the_key);
fn each_option_and_each_edit_changes_the_key() {
    let text = "HloModule m ENTRY main { x = f32[2,2] parameter(0)  y = f32[2,2] parameter(1)  ROOT z = f32[2,2] subtract(x, y) }";
    let columns = || Shape::from(ArrayShape::new(ElementType::F32, [2, 2]).with_layout(Layout::new([0, 1])));
    let constant = |value: f32| [(1, Literal::from_slice([2, 2], &[value; 4]).unwrap())].into();
    let mut variants = vec![
        options(|_| ()),
        options(|o| o.keep_denormals = true),
        options(|o| o.replicas = Some(2)),
        options(|o| o.partitions = Some(2)),
        options(|o| o.assignment = DeviceAssignment::new(1, 1, vec![1]).ok()),
        options(|o| o.portable = true),
        options(|o| o.argument_layouts = Some(vec![columns(), columns()])),
        options(|o| o.result_layout = Some(columns())),
        options(|o| o.constants = constant(0.0)),
        options(|o| o.constants = constant(-0.0)),
        options(|o| o.variables = [(0, 0)].into()),
        options(|o| o.variables = [(1, 0)].into()),
    ];
    variants.extend((Cpu::host() != Cpu::Baseline).then(|| options(|o| o.cpu = Some(Cpu::Baseline))));
    let edits = [
        ("subtract", "add"),
        ("(x, y)", "(y, x)"),
        ("f32", "s32"),
        ("2,2", "4,1"),
        ("HloModule m", "HloModule m, buffer_donor={ (0, {}) }"),
    ];
    let client = client_with(|options| options.devices = 2);
    let by_option =
        variants.iter().map(|options| client.compile(&module(text), options).unwrap().fingerprint());
    let keys: HashSet<_> = by_option
        .chain(edits.map(|(from, to)| compile(&client, &text.replace(from, to)).fingerprint()))
        .collect();
    assert_eq!((keys.len(), client.cache_stats().hits), (variants.len() + edits.len(), 0));
}

on_both!(many_threads_cause_one_compilation);
fn many_threads_cause_one_compilation() {
    let client = setup().0;
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| works(&client))));
    assert_eq!((client.cache_stats().misses, client.cache_stats().hits), (1, 7));
}

on_both!(executables_outlive_their_entries);
fn executables_outlive_their_entries() {
    let (client, device) = setup();
    let scope = client.cache_scope();
    let add = scope.compile(&module(ADD), &CompileOptions::default()).unwrap();
    assert_eq!(client.cache_stats().entries, 1);
    drop(scope);
    assert_eq!(
        (client.cache_stats().entries, get(&add.run(&[Keep(&put(&device, 1.0)); 2]).unwrap()[0])),
        (0, 2.0)
    );

    let keeps_nothing = client_with(|options| options.cache.memory_bytes = 0);
    (0..2).for_each(|_| works(&keeps_nothing));
    assert_eq!((keeps_nothing.cache_stats().misses, keeps_nothing.cache_stats().bytes), (2, 0));
}

on_both!(the_disk_serves_another_client_and_is_repaired);
fn the_disk_serves_another_client_and_is_repaired() {
    let folder = private_folder();
    let disk_hits = || {
        let client = on_disk(folder.path());
        works(&client);
        assert_eq!(client.cache_stats().compile_time.is_zero(), client.cache_stats().disk_hits == 1);
        client.cache_stats().disk_hits
    };
    assert_eq!([disk_hits(), disk_hits()], [0, 1]);
    let entry = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&entry).unwrap();
    bytes[200] ^= 1;
    fs::write(&entry, bytes).unwrap();
    assert_eq!([disk_hits(), disk_hits()], [0, 1]);
}

/// CPU only: it concerns the folder alone.
#[test]
fn an_unwritable_disk_is_only_a_warning() {
    let folder = private_folder();
    let path = folder.path().join("cache");
    let opened = on_disk(&path);
    fs::remove_dir(&path).unwrap();
    fs::write(&path, "a file is in the way").unwrap();
    for client in [opened, on_disk(&path)] {
        works(&client);
        assert_eq!(client.cache_stats().disk_failures, 1);
    }
}

on_both!(a_shared_folder_is_neither_read_nor_written);
fn a_shared_folder_is_neither_read_nor_written() {
    let folder = private_folder();
    let opened = on_disk(folder.path());
    works(&opened);
    for mode in [0o775, 0o757, 0o1777] {
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(mode)).unwrap();
        let client = on_disk(folder.path());
        works(&client);
        compile(&client, ADD_IN_PLACE);
        assert_eq!((client.cache_stats().disk_hits, client.cache_stats().disk_failures), (0, 1));
    }
    compile(&opened, ADD_IN_PLACE);
    assert_eq!((opened.cache_stats().disk_failures, fs::read_dir(folder.path()).unwrap().count()), (1, 1));
}
