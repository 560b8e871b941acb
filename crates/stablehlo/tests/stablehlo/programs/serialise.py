"""Writes the other forms of each program in this folder. It needs jaxlib 0.12.2."""

from pathlib import Path

from jax._src.interpreters import mlir
from jaxlib._jax.mlir import serialize_portable_artifact
from jaxlib.mlir import ir

VERSIONS = {
    "arrays": ["0.9.0", "0.14.0", "1.0.0", "1.25.0"],
    "control": ["1.25.0"],
    "interface": ["1.25.0"],
    "unsigned_float": ["1.25.0"],
}

for name, versions in VERSIONS.items():
    folder = Path(__file__).parent
    with mlir.make_ir_context():
        module = ir.Module.parse((folder / f"{name}.mlir").read_text())
        located = module.operation.get_asm(enable_debug_info=True)
        generic = module.operation.get_asm(print_generic_op_form=True)
    (folder / f"{name}.generic.mlir").write_text(generic)
    for version in versions:
        bytecode = serialize_portable_artifact(located, version, name == "interface")
        (folder / f"{name}.{version}.mlirbc").write_bytes(bytecode)

# JAX's context cannot parse quantised types, but the serialiser's own can.
for version in ["1.0.0", "1.25.0"]:
    bytecode = serialize_portable_artifact((folder / "quantised.mlir").read_text(), version, False)
    (folder / f"quantised.{version}.mlirbc").write_bytes(bytecode)
