//! The attributes of StableHLO, CHLO and Shardy.

use super::Parser;
use crate::attribute::Attribute;
use phlox_shape::{Error, Result, ensure};

type Fields = Vec<(String, Attribute)>;

impl Parser<'_> {
    pub(super) fn dialect_attribute(&mut self) -> Result<Attribute> {
        match self.name("#")? {
            "stablehlo" | "chlo" => {
                self.expect("<")?;
                let (_enumeration, case) = (self.word()?, self.word()?);
                self.expect(">").map(|()| Attribute::string(case))
            }
            "sdy" if self.eat("<manual_axes") => {
                let axes = self.names()?;
                self.expect(">").map(|()| axes)
            }
            "stablehlo.axis_ref"
            | "stablehlo.channel_handle"
            | "stablehlo.mesh"
            | "stablehlo.mesh_axis"
            | "stablehlo.replica_group_mesh_axes"
            | "stablehlo.dot"
            | "stablehlo.dot_algorithm"
            | "stablehlo.gather"
            | "stablehlo.output_operand_alias"
            | "stablehlo.scatter"
            | "chlo.ragged_dot" => self.structure(),
            "stablehlo.conv" => {
                self.expect("<")?;
                let dims = self.convolution_dims()?;
                self.expect(">").map(|()| dims)
            }
            "sdy.mesh" => self.mesh(),
            "sdy.sharding" => self.sharding(),
            "sdy.sharding_per_value" => {
                self.expect("<")?;
                let shardings = self.list("[", "]", Self::sharding)?;
                self.expect(">").map(|()| Attribute::List(shardings.into()))
            }
            "sdy.op_sharding_rule" if self.sees("<") => {
                let start = self.at;
                self.skip_brackets()?;
                Ok(Attribute::string(format!("#sdy.op_sharding_rule{}", &self.text[start..self.at])))
            }
            _ if self.sees("<") => self.skip_brackets().map(|()| Attribute::Opaque),
            _ => Ok(Attribute::Opaque),
        }
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`
    pub(super) fn convolution_dims(&mut self) -> Result<Attribute> {
        let mut fields = Fields::new();
        self.dimension_roles("input", [("b", "batch"), ("f", "feature")], &mut fields)?;
        self.expect("x")?;
        self.dimension_roles("kernel", [("i", "input_feature"), ("o", "output_feature")], &mut fields)?;
        self.expect("->")?;
        self.dimension_roles("output", [("b", "batch"), ("f", "feature")], &mut fields)?;
        Ok(Attribute::fields(fields.iter().map(|(name, value)| (name.as_str(), value.clone()))))
    }

    fn dimension_roles(&mut self, array: &str, roles: [(&str, &str); 2], fields: &mut Fields) -> Result<()> {
        let labels = self.list("[", "]", Self::word)?;
        ensure!(labels.len() <= phlox_shape::MAX_RANK, "the {array} has too many dimensions");
        let find = |label: &str| {
            let dim = labels.iter().position(|&other| other == label).map(|dim| dim as i64);
            dim.ok_or_else(|| Error::invalid(format!("the {array} has no dimension `{label}`")))
        };
        for (label, role) in roles {
            fields.push((format!("{array}_{role}_dimension"), Attribute::integer(find(label)?)));
        }
        let spatial: Result<Vec<_>> = (0..labels.len() - 2).map(|i| find(&i.to_string())).collect();
        fields.push((format!("{array}_spatial_dimensions"), Attribute::integers(spatial?)));
        Ok(())
    }

    /// `<["a"=2, "b"=4], device_ids=[...]>`
    pub(super) fn mesh(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        let axes = self.list("[", "]", |p| {
            let name = Attribute::string(p.string()?);
            p.expect("=")?;
            Ok(Attribute::fields([("name", name), ("size", Attribute::integer(p.integer()?))]))
        })?;
        let mut devices = Vec::new();
        if self.eat(",") {
            self.expect("device_ids")?;
            self.expect("=")?;
            devices = self.list("[", "]", Self::integer)?;
        }
        self.expect(">")?;
        Ok(Attribute::fields([
            ("axes", Attribute::List(axes.into())),
            ("device_ids", Attribute::integers(devices)),
        ]))
    }

    /// `{"a", "b"}`
    pub(super) fn names(&mut self) -> Result<Attribute> {
        Ok(Attribute::List(self.list("{", "}", |p| p.string().map(Attribute::string))?.into()))
    }

    /// `{"a", "b":(1)2, ?}`, as the axes and whether more may follow.
    fn axes(&mut self) -> Result<(Attribute, bool)> {
        let axes = self.list("{", "}", |p| {
            if p.eat("?") {
                return Ok(None);
            }
            let mut fields = vec![("name", Attribute::string(p.string()?))];
            if p.eat(":") {
                p.expect("(")?;
                let major = p.integer()?;
                p.expect(")")?;
                fields.push(("factor", Attribute::integers([major, p.integer()?])));
            }
            Ok(Some(Attribute::fields(fields)))
        })?;
        let is_open = axes.iter().any(Option::is_none);
        Ok((Attribute::List(axes.into_iter().flatten().collect()), is_open))
    }

    /// `<@mesh, [{"a"}p0, {}], replicated={"b"}, unreduced={"c"}>`
    pub(super) fn sharding(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        let mesh = if self.eat("mesh") { self.mesh()? } else { self.symbol()? };
        self.expect(",")?;
        let dims = self.list("[", "]", |p| {
            let (axes, is_open) = p.axes()?;
            let _priority = p.take_while(|byte| byte.is_ascii_alphanumeric());
            Ok(Attribute::fields([("axes", axes), ("open", Attribute::boolean(is_open))]))
        })?;
        let mut fields = vec![("mesh", mesh), ("dims", Attribute::List(dims.into()))];
        while self.eat(",") {
            let name = self.word()?;
            self.expect("=")?;
            let reduction = self.take_while(|byte| byte.is_ascii_alphabetic());
            fields.extend((!reduction.is_empty()).then(|| ("reduction", Attribute::string(reduction))));
            fields.push((name, self.axes()?.0));
        }
        self.expect(">").map(|()| Attribute::fields(fields))
    }
}
