use crate::*;
use phlox_client::Argument::{Donate, Keep};
use phlox_client::{Safetensors, SavedExecutable};
use std::{fs, path::Path};

/// A file of `f32[4]` tensors, whose data starts `skew` bytes after a multiple of 8.
fn file(tensors: &[(&str, f32)], skew: usize) -> Vec<u8> {
    let entry = |(i, (name, _))| {
        format!(r#","{name}":{{"dtype":"F32","shape":[4],"data_offsets":[{},{}]}}"#, i * 16, i * 16 + 16)
    };
    let entries: String = tensors.iter().copied().enumerate().map(entry).collect();
    let header = format!(r#"{{"__metadata__":{{"format":"np"}}{entries}}}"#);
    let header = format!("{header:0$}", header.len().next_multiple_of(8) + skew);
    let data = tensors.iter().flat_map(|(_, value)| value.to_le_bytes().repeat(4));
    (header.len() as u64).to_le_bytes().into_iter().chain(header.bytes()).chain(data).collect()
}

fn open(bytes: &[u8]) -> Result<Safetensors> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Safetensors::open(file)
}

/// A program that gives its arguments back.
fn named(client: &Client, names: &[&str]) -> Executable {
    let list = |item: &dyn Fn(usize) -> String| Vec::from_iter((0..names.len()).map(item)).join(", ");
    let parameters = list(&|i| format!("%p{i}: tensor<4xf32> loc(\"{}\")", names[i]));
    let (values, types) = (list(&|i| format!("%p{i}")), list(&|_| "tensor<4xf32>".into()));
    let text = format!("func.func @main({parameters}) -> ({types}) {{ return {values} : {types} }}");
    let module = phlox_client::read_module(text.as_bytes()).unwrap().module;
    client.compile(&module, &CompileOptions::default()).unwrap()
}

on_both!(tensors_go_to_the_parameters_of_their_names);
fn tensors_go_to_the_parameters_of_their_names() {
    let (client, device) = setup();
    let model = named(&client, &["params['layer']['w']", "x", "params.b", "args[2]['params'][0]"]);
    let saved = client.load(&SavedExecutable::read(&model.serialize().unwrap()).unwrap()).unwrap();
    for [w, b, c] in [
        ["params['layer']['w']", "params.b", "args.2.params.0"],
        ["params.layer.w", "params/b", "params.0"],
        ["layer.w", "b", "0"],
        ["layer/w", "b", "params/0"],
    ] {
        let weights = open(&file(&[(c, 4.0), ("unused", 9.0), (b, 3.0), (w, 1.0)], 0)).unwrap();
        for model in [&model, &saved] {
            let buffers = weights.arguments(model, &device, [put(&device, 2.0)]).unwrap();
            let results = model.run(&Vec::from_iter(buffers.iter().map(Keep))).unwrap();
            assert_eq!(Vec::from_iter(results.iter().map(get)), [1.0, 2.0, 3.0, 4.0]);
        }
    }
}

#[test]
fn a_name_that_is_missing_or_ambiguous_is_an_error() {
    let (client, device) = setup();
    let model = named(&client, &["params['a']['w']", "state['a']['w']"]);
    let fill = |keys: &[&str], model| {
        let tensors = Vec::from_iter(keys.iter().zip(1u8..).map(|(&key, value)| (key, value.into())));
        let buffers = open(&file(&tensors, 0))?.arguments(model, &device, [])?;
        Ok(Vec::from_iter(buffers.iter().map(get)))
    };
    assert_eq!(fill(&["a.w", "params.a.w"], &model), Ok(vec![2.0, 1.0]));
    invalid(fill(&["a.w"], &model), "`a.w` is ambiguous: it matches both `params['a']['w']` and `state");
    invalid(fill(&["params.a.w", "params/a/w"], &model), "`params['a']['w']` is ambiguous");
    let missing = "no array is named for `state['a']['w']`; no parameter matches `w`";
    fails(fill(&["params.a.w", "w"], &model), ErrorKind::NotFound, missing);
    let numbered = compile(&client, "ENTRY main { ROOT w.1 = f32[4] parameter(0) }");
    assert_eq!(fill(&["1", "w"], &numbered), Ok(vec![2.0]));
    let dumped =
        compile(&client, "ENTRY main { ROOT params__layers___0___q_proj__.1 = f32[4] parameter(0) }");
    assert_eq!(fill(&["layers.0.k_proj", "layers.0.q_proj", "layers.1.q_proj"], &dumped), Ok(vec![2.0]));
    let other = compile(&client, "ENTRY main { ROOT w = s32[4] parameter(0) }");
    invalid(fill(&["w"], &other), "`w` is s32[4], but tensor `w` of ");
}

#[test]
fn only_a_misaligned_tensor_is_copied_and_none_is_written_to() {
    let (client, device) = setup();
    let add = compile(&client, ADD_IN_PLACE);
    for (skew, is_copied) in [(0, false), (4, false), (1, true)] {
        let weights = open(&file(&[("x", 1.0), ("y", 2.0)], skew)).unwrap();
        let buffers = weights.arguments(&add, &device, []).unwrap();
        assert_eq!(in_use(&device) > 0, is_copied);
        assert_eq!(get(&add.run(&[Donate(&buffers[0]), Keep(&buffers[1])]).unwrap()[0]), 3.0);
        assert_eq!(weights.array("x").unwrap().to_vec::<f32>().unwrap(), [1.0; 4]);
    }
}

#[test]
fn shards_are_found_by_their_folder_or_their_index() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let names = |path: &Path| {
        Safetensors::open(path)
            .map(|all| Vec::from_iter(all.shapes().map(|(name, shape)| format!("{name} {shape}"))))
    };
    fails(names(folder.path()), ErrorKind::NotFound, "no .safetensors file");
    fs::write(path("1.safetensors"), file(&[("x", 1.0)], 0)).unwrap();
    fs::write(path("2.safetensors"), file(&[("y", 2.0)], 0)).unwrap();
    assert_eq!(names(folder.path()).unwrap(), ["x f32[4]", "y f32[4]"]);
    fs::write(path("3.safetensors"), file(&[("y", 3.0)], 0)).unwrap();
    invalid(names(folder.path()), "tensor `y` is in both");

    let index = path("model.safetensors.index.json");
    let place_y = |file| {
        fs::write(&index, format!(r#"{{"weight_map":{{"x":"1.safetensors","y":"{file}"}}}}"#)).unwrap()
    };
    place_y("3.safetensors");
    for path in [folder.path(), &index] {
        assert_eq!(get(&Safetensors::open(path).unwrap().buffer("y", &setup().1).unwrap()), 3.0);
    }
    place_y("1.safetensors");
    invalid(names(&index), "`1.safetensors` has no tensor `y`");
    place_y("4.safetensors");
    fails(names(&index), ErrorKind::NotFound, "4.safetensors");
    place_y("../2.safetensors");
    invalid(names(&index), "not in a file of this folder");
}

#[test]
fn a_damaged_file_is_refused() {
    let whole = file(&[("x", 1.0), ("y", 2.0)], 0);
    (0..whole.len()).for_each(|end| invalid(open(&whole[..end]), "truncated"));
    for (old, new, words) in [
        ("[16,32]", "[ 8,24]", "overlap or leave a gap"),
        ("[16,32]", "[32,16]", "tensor `y`: f32[4] takes 16 bytes"),
        ("[16,32]", "[-1,15]", "`data_offsets` is not a list of sizes"),
        ("\"y\"", "\"x\"", "overlap or leave a gap"),
        ("\"y\"", "'y'", "the header is malformed"),
    ] {
        let (mut bytes, at) =
            (whole.clone(), whole.windows(old.len()).position(|it| it == old.as_bytes()).unwrap());
        bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
        invalid(open(&bytes), words);
    }
    invalid(open(ADD.as_bytes()), "not a safetensors file");
}
