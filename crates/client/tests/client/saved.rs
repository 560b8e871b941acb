use crate::*;
use phlox_client::Argument::{Donate, Keep};
use phlox_client::shape::{ArrayShape, DeviceAssignment, ElementType, Layout};
use phlox_client::{Cpu, Donation, SavedExecutable};

/// The sections of a file, read as `docs/formats.md` describes them.
fn sections(file: &[u8]) -> Vec<(&[u8], &[u8])> {
    let (mut rest, mut sections) = (&file[12..file.len() - 32], Vec::new());
    while !rest.is_empty() {
        let end = 12 + u64::from_le_bytes(rest[4..12].try_into().unwrap()) as usize;
        sections.push((&rest[..4], &rest[12..end]));
        rest = &rest[end..];
    }
    sections
}

fn assemble(version: u32, sections: &[(&[u8], &[u8])]) -> Vec<u8> {
    let mut file = [&b"\x89PHLOX\r\n"[..], &version.to_le_bytes()].concat();
    sections
        .iter()
        .for_each(|(tag, bytes)| file.extend([tag, &(bytes.len() as u64).to_le_bytes()[..], bytes].concat()));
    [&file[..], blake3::hash(&file).as_bytes()].concat()
}

/// The file with one section replaced or added.
fn with_section(file: &[u8], tag: &[u8], bytes: &[u8]) -> Vec<u8> {
    assemble(
        2,
        &sections(file)
            .into_iter()
            .filter(|section| section.0 != tag)
            .chain([(tag, bytes)])
            .collect::<Vec<_>>(),
    )
}

fn load(client: &Client, file: &[u8]) -> Result<Executable> {
    client.load(&SavedExecutable::read(file)?)
}

on_both!(keeps_its_options_and_loads_without_compiling);
fn keeps_its_options_and_loads_without_compiling() {
    let text = "HloModule saved ENTRY main { c = u8[2,2] parameter(0)  x = u8[2,2] parameter(1)  ROOT y = u8[2,2] add(x, c) }";
    let options = options(|o| {
        (o.keep_denormals, o.cpu, o.assignment) =
            (true, Some(Cpu::Baseline), DeviceAssignment::new(2, 1, vec![2, 0]).ok());
        (o.constants, o.variables) =
            ([(0, Literal::from_slice([2, 2], &[1u8, 2, 3, 4]).unwrap())].into(), [(1, 0)].into());
        o.result_layout =
            Some(ArrayShape::new(ElementType::U8, [2, 2]).with_layout(Layout::new([0, 1])).into());
    });
    let [maker, client] = [(); 2].map(|()| client_with(|options| options.devices = 3));
    let original = maker.compile(&module(text), &options).unwrap();
    let file = original.serialize().unwrap();
    let loaded = load(&client, &file).unwrap();
    assert_eq!(
        (loaded.name(), loaded.fingerprint(), loaded.options()),
        ("saved", original.fingerprint(), original.options())
    );
    assert_eq!(
        (loaded.parameters(), loaded.results(), client.cache_stats().misses),
        (original.parameters(), original.results(), 0)
    );
    let x = client.devices()[2].put_slice([2, 2], &[10u8, 20, 30, 40]).unwrap();
    let y = loaded
        .execute_sharded(x.device(), &[Donate(&x)], &ExecuteOptions::default())
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!(y[0].to_raw_bytes().unwrap(), [11, 33, 22, 44]);

    let (small, saved) = (client_with(|options| options.devices = 2), SavedExecutable::read(&file).unwrap());
    fails(small.load(&saved), ErrorKind::NotFound, "no device has the id 2");
    invalid(saved.clone().with_assignment(small.default_assignment(1, 1).unwrap()), "not for 2 replicas");
    let moved = small.load(&saved.with_assignment(small.default_assignment(2, 1).unwrap()).unwrap()).unwrap();
    assert_eq!(moved.addressable_devices(), small.devices());
}

on_both!(code_that_does_not_fit_is_recompiled);
fn code_that_does_not_fit_is_recompiled() {
    let file = compile(&setup().0, ADD).serialize().unwrap();
    for (tag, bytes, misses) in
        [(b"RUNT", &b"another"[..], 1), (b"CODE", b"\xff", 1), (b"NEWS", b"from a later release", 0)]
    {
        let (client, device) = setup();
        let add = load(&client, &with_section(&file, tag, bytes)).unwrap();
        assert_eq!(
            (get(&add.run(&[Keep(&put(&device, 1.0)); 2]).unwrap()[0]), client.cache_stats().misses),
            (2.0, misses)
        );
    }
}

on_both!(damage_and_later_versions_are_refused);
fn damage_and_later_versions_are_refused() {
    let file = compile(&setup().0, ADD).serialize().unwrap();
    for at in 8..file.len() {
        let mut flipped = file.clone();
        flipped[at] ^= 0x10;
        invalid(SavedExecutable::read(&flipped), "truncated or corrupt");
        invalid(SavedExecutable::read(&file[..at]), "truncated or corrupt");
    }
    invalid(SavedExecutable::read(ADD.as_bytes()), "not a saved executable");
    invalid(SavedExecutable::read(&assemble(1, &[])), "no HLOM section");
    fails(
        SavedExecutable::read(&assemble(3, &sections(&file))),
        ErrorKind::Unimplemented,
        "format version 3",
    );
    fails(
        SavedExecutable::read(&with_section(&file, b"OPTS", b"fast_math=true\n")),
        ErrorKind::Unimplemented,
        "`fast_math=true`",
    );
}

on_both!(a_file_of_the_first_version_runs);
/// The fixture is `ADD_IN_PLACE`, saved with `--cpu baseline --keep-denormals`. It must never be regenerated.
fn a_file_of_the_first_version_runs() {
    let (client, device) = setup();
    let add = load(&client, include_bytes!("version-1.phlox")).unwrap();
    assert_eq!(
        (add.name(), add.options().cpu, add.parameters()[0].donation),
        ("accumulate", Some(Cpu::Baseline), Donation::Optional)
    );
    let [x, y] = [1, 2].map(|bits| put(&device, f32::from_bits(bits)));
    assert_eq!(get(&add.run(&[Donate(&x), Keep(&y)]).unwrap()[0]).to_bits(), 3);
}

/// Gives `x` plus a table that counts up from `first`, in a column-major constant and in a tuple's.
fn tables(first: usize) -> String {
    let row = |row: usize| format!("{:?}", Vec::from_iter((0..32).map(|i| first + row * 32 + i)));
    let table =
        format!("[{}]", Vec::from_iter((0..32).map(row)).join(", ")).replace('[', "{").replace(']', "}");
    format!(
        "HloModule tables ENTRY main {{
          x = s32[32,32] parameter(0)
          table = s32[32,32]{{0,1}} constant({table})
          pair = (s32[], s32[32,32]) constant((7, {table}))
          again = s32[32,32] get-tuple-element(pair), index=1
          sum = s32[32,32] add(x, table)
          ROOT both = (s32[32,32], s32[32,32]) tuple(sum, again) }}"
    )
}

#[track_caller]
fn check_tables(executable: &Executable, first: i32) {
    let x = executable.addressable_devices()[0].put_slice([32, 32], &[5i32; 1024]).unwrap();
    let results =
        Vec::from_iter(executable.run(&[Keep(&x)]).unwrap().iter().map(|it| it.to_vec::<i32>().unwrap()));
    assert_eq!(results, [first + 5, first].map(|first| Vec::from_iter(first..first + 1024)));
}

on_both!(constants_are_saved_once_and_outlive_their_file);
fn constants_are_saved_once_and_outlive_their_file() {
    let (folder, (maker, _), (client, _)) = (tempfile::tempdir().unwrap(), setup(), setup());
    let (path, original) = (folder.path().join("tables.phlox"), compile(&maker, &tables(1000)));
    original.save(&path).unwrap();
    let file = std::fs::read(&path).unwrap();
    if !ON_PLUGIN.get() {
        let table = Vec::from_iter((1000..2024i32).flat_map(i32::to_le_bytes));
        let places = Vec::from_iter((0..file.len()).filter(|&at| file[at..].starts_with(&table)));
        assert!(matches!(places[..], [at] if at % 64 == 0), "{places:?}");
    }
    let saved = SavedExecutable::open(&path).unwrap();
    let mapped = client.load(&saved).unwrap();
    assert_eq!((mapped.fingerprint(), client.cache_stats().misses), (original.fingerprint(), 0));

    compile(&maker, &tables(3000)).save(&path).unwrap();
    check_tables(&client.load(&SavedExecutable::open(&path).unwrap()).unwrap(), 3000);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(saved.module().to_string(), original.module().to_string());
    drop(saved);
    check_tables(&mapped, 1000);
    for file in [&file, &mapped.serialize().unwrap(), &with_section(&file, b"RUNT", b"another")] {
        check_tables(&load(&client, file).unwrap(), 1000);
    }
    invalid(SavedExecutable::read(&with_section(&file, b"DATA", &[0; 99])), "outside the DATA section");
    fails(SavedExecutable::open(folder.path().join("absent")), ErrorKind::NotFound, "absent");
}

on_both!(a_file_of_the_second_version_runs);
/// The fixture is `tables(1000)`, saved with `--cpu baseline`. It must never be regenerated.
fn a_file_of_the_second_version_runs() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/version-2.phlox");
    check_tables(&setup().0.load(&SavedExecutable::open(path).unwrap()).unwrap(), 1000);
}
