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
        1,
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
        SavedExecutable::read(&assemble(2, &sections(&file))),
        ErrorKind::Unimplemented,
        "format version 2",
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
