//! What the fuzz targets share.

use phlox_client::hlo::Module;
use phlox_client::shape::Result;

/// A reader may refuse anything. What it accepts must be sound, and must come back from both written forms.
pub fn check(read: Result<Module>) {
    let Ok(module) = read else { return };
    let text = module.to_string();
    let forms = [("text", Module::parse(&text)), ("protobuf", Module::from_protobuf(&module.to_protobuf()))];
    for (form, reread) in forms {
        let reread = reread.unwrap_or_else(|error| panic!("its {form} is refused: {error}\n{text}"));
        assert_eq!(reread.canonical_order().len(), module.canonical_order().len(), "in {form}:\n{text}");
    }
    std::hint::black_box(module.cost());
}
