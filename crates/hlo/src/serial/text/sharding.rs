//! Reads shardings, and the groups of collectives.

use super::cursor::Cursor;
use phlox_shape::{
    DeviceGroups, DeviceList, Error, MAX_RANK, MeshAxis, MeshSharding, Result, Sharding, Subgroup, Tiling,
};

impl Cursor<'_> {
    pub fn sharding(&mut self) -> Result<Sharding> {
        let mut ahead = *self;
        if ahead.eat("{") && matches!(ahead.peek(), Some(b'{' | b'}')) {
            return self.list("{", "}", Self::leaf_sharding).map(Sharding::Tuple);
        }
        self.leaf_sharding()
    }

    fn leaf_sharding(&mut self) -> Result<Sharding> {
        let start = *self;
        self.expect("{")?;
        let (mut plain, mut tiling, mut subgroups) = (None, None, Vec::new());
        while !self.eat("}") {
            let at = *self;
            match self.word() {
                "replicated" => plain = Some(Sharding::Replicated),
                "manual" => plain = Some(Sharding::Manual),
                "unreduced" => plain = Some(Sharding::Unreduced),
                "unknown" => plain = Some(Sharding::Unknown),
                "mesh" => plain = Some(self.mesh_sharding()?),
                "maximal" => {}
                "device" => {
                    self.expect("=")?;
                    plain = Some(Sharding::Maximal(self.integer()?));
                }
                "maximal_mesh" | "single_device" => {
                    ["[", "device_id", "="].into_iter().try_for_each(|symbol| self.expect(symbol))?;
                    plain = Some(Sharding::Maximal(self.integer()?));
                    self.expect("]")?;
                }
                "devices" => {
                    self.expect("=")?;
                    let dims = self.list("[", "]", Self::integer)?;
                    self.eat("<=");
                    tiling = Some((dims, self.devices()?));
                }
                "last_tile_dim_replicate" => subgroups = vec![Subgroup::Replicated],
                "last_tile_dims" => {
                    self.expect("=")?;
                    subgroups = self.list("{", "}", Self::subgroup)?;
                }
                // Groups only guide the propagation of shardings.
                "shard_as" | "shard_like" => drop(self.integer::<i64>()?),
                "metadata" => drop(self.expect("=").and_then(|()| self.skip_value())?),
                _ => return Err(at.expected("a sharding")),
            }
            self.eat(",");
        }
        match (plain, tiling) {
            (Some(sharding), None) => Ok(sharding),
            (None, Some((dims, devices))) => Tiling::new(dims, devices, subgroups).into_sharding(),
            _ => Err(Error::invalid("a sharding needs exactly one kind")),
        }
        .map_err(|error| start.locate(error))
    }

    fn subgroup(&mut self) -> Result<Subgroup> {
        let kinds = [Subgroup::Replicated, Subgroup::Manual, Subgroup::Unreduced];
        self.named("a kind of subgroup", |word| kinds.into_iter().find(|kind| kind.to_string() == word))
    }

    /// Takes `0,2,1,3` or `[2,2]T(1,0)`.
    fn devices(&mut self) -> Result<DeviceList> {
        let start = *self;
        if self.at_digit() {
            let mut devices = vec![self.integer()?];
            while self.eat(",") {
                devices.push(self.integer()?);
            }
            return Ok(devices.into());
        }
        let dims = self.list("[", "]", Self::integer)?;
        let order =
            if self.eat("T") { self.list("(", ")", Self::integer)? } else { (0..dims.len()).collect() };
        DeviceList::iota(&dims, &order).map_err(|error| start.locate(error))
    }

    fn axis_name(&mut self) -> Result<String> {
        if matches!(self.peek(), Some(b'\'' | b'"')) { self.string() } else { self.name().map(str::to_owned) }
    }

    /// Takes a list such as `{'a', 'b':(1)2, ?}`.
    fn axes(&mut self, names: &[String]) -> Result<Vec<MeshAxis>> {
        let axes = self.list("{", "}", |c| {
            if c.eat("?") {
                return Ok(None);
            }
            let (start, name) = (*c, c.axis_name()?);
            let index = names.iter().position(|known| *known == name);
            let index = index.ok_or_else(|| start.error(format!("the mesh has no axis {name:?}")))?;
            let mut factor = None;
            if c.eat(":") {
                let major = c.expect("(").and_then(|()| c.integer())?;
                factor = Some((major, c.expect(")").and_then(|()| c.integer())?));
            }
            Ok(Some(MeshAxis { index, factor }))
        })?;
        Ok(axes.into_iter().flatten().collect())
    }

    /// Takes `['a'=2,'b'=4]`.
    fn mesh(&mut self) -> Result<(MeshSharding, Vec<String>)> {
        let (mut mesh, mut names) = (MeshSharding::default(), Vec::new());
        mesh.axes = self.list("[", "]", |c| {
            if names.len() == MAX_RANK {
                return Err(c.error(format!("there are more than {MAX_RANK} mesh axes")));
            }
            names.push(c.axis_name()?);
            c.expect("=").and_then(|()| c.integer())
        })?;
        Ok((mesh, names))
    }

    /// Takes `{{0,2},{1,3}}`, `[2,2]<=[2,2]T(1,0)` or `mesh['a'=2,'b'=2] {'a'}`.
    pub fn groups(&mut self) -> Result<DeviceGroups> {
        let start = *self;
        if self.keyword("mesh") {
            let (mut mesh, names) = self.mesh()?;
            if self.eat(",") {
                ["device_ids", "=", "("].into_iter().try_for_each(|symbol| self.expect(symbol))?;
                mesh.devices = self.devices()?;
                self.expect(")")?;
            }
            mesh.dims = vec![self.axes(&names)?];
            mesh.groups().map_err(|error| start.locate(error))
        } else if self.peek() == Some(b'[') {
            let [count, size] = self.list("[", "]", Self::integer)?[..] else {
                return Err(start.expected("a number of groups and their size"));
            };
            self.expect("<=")?;
            DeviceGroups::even(self.devices()?, count, size).map_err(|error| start.locate(error))
        } else {
            self.list("{", "}", Self::indices).map(Into::into)
        }
    }

    fn mesh_sharding(&mut self) -> Result<Sharding> {
        let (start, (mut mesh, names), mut whole) = (*self, self.mesh()?, None);
        while self.eat(",") {
            if self.peek() == Some(b'[') {
                mesh.dims = self.list("[", "]", |c| c.axes(&names))?;
                continue;
            }
            let at = *self;
            match (self.word(), self.eat("=")) {
                ("device_ids", true) => {
                    mesh.devices = self.expect("(").and_then(|()| self.devices())?;
                    self.expect(")")?;
                }
                ("manual", true) => mesh.manual = self.axes(&names)?,
                ("unreduced", true) => mesh.unreduced = self.axes(&names)?,
                ("replicated" | "metadata", true) => drop(self.skip_value()?),
                ("replicated", false) => whole = Some(Sharding::Replicated),
                ("manual", false) => whole = Some(Sharding::Manual),
                ("unreduced", false) => whole = Some(Sharding::Unreduced),
                _ => return Err(at.expected("a part of a mesh sharding")),
            }
        }
        whole.map_or_else(|| mesh.to_sharding().map_err(|error| start.locate(error)), Ok)
    }
}

/// Reads a sharding as HLO text writes it, such as `{devices=[2,1]<=[2]}`.
pub fn parse_sharding(text: &str) -> Result<Sharding> {
    let mut cursor = Cursor::new(text);
    let sharding = cursor.sharding()?;
    if cursor.peek().is_none() { Ok(sharding) } else { Err(cursor.expected("the end of the sharding")) }
}
