use crate::{EVERY_OP, corrupt};
use phlox_hlo::{Module, Snapshot};
use phlox_proto::{HloModuleConfigProto, HloModuleProto, HloModuleProtoWithConfig, HloProto, Message};
use phlox_shape::Literal;

fn small() -> Module {
    let text = "HloModule m
        ENTRY main {
          x = f32[] parameter(0)
          k = f32[] constant(2)
          y = f32[] add(x, k)
          ROOT z = f32[] negate(y)
        }";
    text.parse().unwrap()
}

#[test]
fn every_op_round_trips() {
    let module = Module::parse(EVERY_OP).unwrap();
    assert_eq!(Module::from_protobuf(&module.to_protobuf()), Ok(module));
}

#[test]
fn wide_ids_and_any_order_are_read() {
    let mut proto = HloModuleProto::from(&small());
    let main = &mut proto.computations[0];
    main.instructions.reverse();
    main.instructions.iter_mut().for_each(|instruction| instruction.id |= main.id << 32);
    main.instructions[1].operand_ids[0] |= main.id << 32;
    assert_eq!(Module::try_from(&proto), Ok(small()));
}

#[test]
fn each_wrapper_is_recognised() {
    let hlo_module = Some(HloModuleProto::from(&small()));
    assert_eq!(Snapshot::read(&small().to_protobuf()), Ok(small().into()));
    assert_eq!(
        Snapshot::read(&HloProto { hlo_module: hlo_module.clone() }.encode_to_vec()),
        Ok(small().into())
    );
    let config = Some(HloModuleConfigProto { replica_count: 4, ..Default::default() });
    let module =
        Snapshot::read(&HloModuleProtoWithConfig { hlo_module, config }.encode_to_vec()).unwrap().module;
    assert_eq!((module.replicas, module.partitions), (4, 1));
    let mut snapshot = Snapshot::from(small());
    (snapshot.arguments, snapshot.result) = (vec![Literal::scalar(1f32)], Some(Literal::scalar(-3f32)));
    assert_eq!(Snapshot::read(&snapshot.to_protobuf()), Ok(snapshot));
    assert!(Snapshot::read(b"\x7fELF\x02\x01").unwrap_err().message().contains("neither"));
}

#[test]
fn inconsistent_messages_are_refused() {
    let refuses = |change: fn(&mut HloModuleProto), expected: &str| {
        let mut proto = HloModuleProto::from(&small());
        change(&mut proto);
        let error = Module::try_from(&proto).unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    };
    refuses(|m| m.computations[0].instructions[2].operand_ids[0] = m.computations[0].root_id, "on a cycle");
    refuses(
        |m| m.computations[0].instructions[2].operand_ids[0] = 99,
        "instruction y: no instruction has the id 99",
    );
    refuses(
        |m| m.computations[0].instructions[2].id = m.computations[0].root_id,
        "two instructions have the id",
    );
    refuses(
        |m| m.computations[0].instructions[1].literal = None,
        "instruction k: this constant's value is elided",
    );
    refuses(|m| m.computations[0].instructions[3].opcode = "frobnicate".into(), "opcode `frobnicate`");
    refuses(|m| m.computations[0].instructions[3].shape = None, "instruction z: `shape` is missing");
    refuses(|m| m.computations[0].instructions.clear(), "the root: no instruction");
    refuses(|m| m.entry_computation_id = 99, "the entry's id 99");
    refuses(|m| m.host_program_shape.as_mut().unwrap().parameters.clear(), "declared with 0 parameters");
}

#[test]
fn a_truncated_file_is_refused_unless_it_lost_nothing() {
    let bytes = small().to_protobuf();
    for length in 0..bytes.len() {
        match Snapshot::read(&bytes[..length]) {
            Ok(snapshot) => assert_eq!(snapshot.module, small()),
            Err(error) => assert!(length < 2 || error.message().contains("truncated"), "{length}: {error}"),
        }
    }
}

#[test]
fn corrupt_bytes_never_panic() {
    let bytes = Module::parse(EVERY_OP).unwrap().to_protobuf();
    assert!(corrupt(&bytes, &[0, 1, 2, 3, 9, 0x7f, 0xff], |bytes| Snapshot::read(bytes).is_ok()) > 100);
}

#[test]
fn an_unoptimised_snapshot_has_its_arguments() {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    for (ty, argument) in [("f32", Literal::scalar(2f32)), ("pred", Literal::scalar(true))] {
        let module = Module::parse(&format!("ENTRY main {{ x = {ty}[] parameter(0) }}")).unwrap();
        let module = HloProto { hlo_module: Some((&module).into()) }.encode_to_vec();
        let device = field(2, &field(1, &phlox_proto::LiteralProto::from(&argument).encode_to_vec()));
        assert_eq!(Snapshot::read(&[&module[..], &device].concat()).unwrap().arguments, [argument]);
        let error = Snapshot::read(&[&module[..], &device, &device].concat()).unwrap_err();
        assert!(error.to_string().contains("shards for 2 devices"), "{error}");
    }
}
