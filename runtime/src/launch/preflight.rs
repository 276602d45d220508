//! The part of a kernel that the host runs before each launch: its requirements, and the extents of
//! its grids.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use cranelift_entity::{EntityRef, SecondaryMap};
use smallvec::SmallVec;
use zellige_codegen::{Options, Reach};
use zellige_dsl::host::Arguments;
use zellige_dsl::ir::{Inst, Kernel, Op, Value, eval};

use crate::gpu::Gpu;
use crate::{Error, Result};

/// From this many steps along an axis, an unpaired last one wastes little.
const MANY_STEPS: u64 = 15;

/// What to evaluate, worked out once for each trace.
pub(super) struct Preflight {
    kernel: Arc<Kernel>,
    /// The instructions that the requirements and extents depend on, in order.
    program: Vec<Inst>,
    /// Where in the program each of their results is computed.
    places: SecondaryMap<Value, usize>,
    requirements: Vec<Requirement>,
    /// Each grid's axes; `None` for one that holds another, or whose extents only the device knows.
    grids: Vec<Option<Vec<GridAxis>>>,
    has_dot: bool,
    reach: Reach,
}

struct Requirement {
    inst: Inst,
    condition: Value,
    message: String,
}

struct GridAxis {
    extent: Value,
    step: usize,
}

/// A launch whose requirements hold.
pub(super) struct Checked<'a> {
    preflight: &'a Preflight,
    /// The result of each instruction of the program.
    results: SmallVec<[u64; 64]>,
}

impl Preflight {
    pub(super) fn new(kernel: Arc<Kernel>) -> Self {
        let mut program = kernel.host_computable();
        let known: HashSet<_> = program.iter().map(|&inst| kernel.result(inst)).collect();
        let (mut requirements, mut grids, mut has_dot) = (Vec::new(), Vec::new(), false);
        for inst in kernel.walk(kernel.body) {
            match kernel[inst].op {
                Op::Require { condition, ref message } => {
                    requirements.push(Requirement { inst, condition, message: message.clone() });
                }
                Op::Grid { ref extents, ref steps, body } => {
                    let is_countable = !kernel.contains_grid(body)
                        && extents.iter().all(|extent| known.contains(extent));
                    let axes = extents.iter().zip(steps);
                    let axes = axes.map(|(&extent, &step)| GridAxis { extent, step });
                    grids.push(is_countable.then(|| axes.collect::<Vec<_>>()));
                }
                Op::Dot(_) => has_dot = true,
                _ => {}
            }
        }
        let conditions = requirements.iter().map(|requirement| requirement.condition);
        let extents = grids.iter().flatten().flatten().map(|axis| axis.extent);
        let needed = dependencies(&kernel, conditions.chain(extents).collect());
        program.retain(|inst| needed.contains(inst));
        let mut places = SecondaryMap::new();
        for (place, &inst) in program.iter().enumerate() {
            places[kernel.result(inst)] = place;
        }
        Self { reach: Reach::of(&kernel), kernel, program, places, requirements, grids, has_dot }
    }

    /// Runs the host's part on `arguments`, and fails with the first requirement that they break.
    pub(super) fn check(&self, arguments: &Arguments<'_>) -> Result<Checked<'_>> {
        let kernel = &*self.kernel;
        let mut checked = Checked { preflight: self, results: SmallVec::new() };
        for &inst in &self.program {
            let result = match kernel[inst].op {
                Op::Const(bits) => bits,
                Op::Scalar(scalar) => arguments.scalars[scalar.index()],
                Op::Dim { buffer, axis } => {
                    arguments.arrays[buffer.index()].array.shape[axis] as u64
                }
                ref op => {
                    let dtype = kernel.ty(kernel.result(inst)).dtype;
                    eval::elementwise(kernel, op, dtype, |x| Some(checked.value(x)))
                        .expect("what the host computes is a leaf or elementwise")
                }
            };
            checked.results.push(result);
        }
        match self.requirements.iter().find(|it| checked.value(it.condition) == 0) {
            Some(broken) => Err(self.refusal(broken, arguments)),
            None => Ok(checked),
        }
    }

    fn refusal(&self, broken: &Requirement, arguments: &Arguments<'_>) -> Error {
        let kernel = &*self.kernel;
        let (mut buffers, mut scalars) = (BTreeSet::new(), BTreeSet::new());
        for inst in dependencies(kernel, vec![broken.condition]) {
            match kernel[inst].op {
                Op::Dim { buffer, .. } => buffers.insert(buffer),
                Op::Scalar(scalar) => scalars.insert(scalar),
                _ => continue,
            };
        }
        let shapes = buffers
            .into_iter()
            .map(|buffer| (kernel[buffer].name.clone(), arguments.arrays[buffer.index()].shape()));
        let scalars = scalars.into_iter().map(|scalar| {
            let (param, bits) = (&kernel.scalars[scalar], arguments.scalars[scalar.index()]);
            let value = if param.dtype.is_float() {
                param.dtype.decode(bits).to_string()
            } else {
                param.dtype.decode_integer(bits).to_string()
            };
            (param.name.clone(), value)
        });
        Error::Requirement {
            kernel: kernel.name.clone(),
            position: kernel[broken.inst].position,
            message: broken.message.clone(),
            shapes: shapes.collect(),
            scalars: scalars.collect(),
        }
    }
}

impl Checked<'_> {
    /// The steps of all the grids together, if the host can count them.
    pub(super) fn steps(&self) -> Option<u64> {
        self.preflight
            .grids
            .iter()
            .try_fold(0, |sum: u64, grid| Some(sum.saturating_add(self.grid_steps(grid.as_ref()?))))
    }

    /// How to compile this launch, on `arguments`, for `gpu`.
    pub(super) fn options(&self, gpu: Gpu, arguments: &Arguments<'_>) -> Options {
        if gpu.target.is_amd() {
            let far_tiles = self.preflight.reach.has_far_tiles(arguments);
            return Options { far_tiles, ..Options::default() };
        }
        let splits_well = |axis| {
            let steps = self.axis_steps(axis);
            steps.is_multiple_of(2) || steps >= MANY_STEPS
        };
        let pairs = match self.preflight.grids.first().and_then(Option::as_deref) {
            Some(grid @ [.., rows, columns]) if self.preflight.has_dot => {
                let has_several_waves = self.grid_steps(grid) > gpu.multiprocessors.into();
                has_several_waves && splits_well(rows) && splits_well(columns)
            }
            _ => false,
        };
        Options { pairs, ..Options::default() }
    }

    fn value(&self, value: Value) -> u64 {
        self.results[self.preflight.places[value]]
    }

    fn grid_steps(&self, grid: &[GridAxis]) -> u64 {
        grid.iter().map(|axis| self.axis_steps(axis)).fold(1, u64::saturating_mul)
    }

    fn axis_steps(&self, axis: &GridAxis) -> u64 {
        let extent = (self.value(axis.extent) as i64).max(0);
        (extent as u64).div_ceil(axis.step as u64)
    }
}

/// The instructions that `values` are computed by, directly or not.
fn dependencies(kernel: &Kernel, mut values: Vec<Value>) -> HashSet<Inst> {
    let mut insts = HashSet::new();
    while let Some(value) = values.pop() {
        if let Some(inst) = kernel.defining_inst(value)
            && insts.insert(inst)
        {
            values.extend(kernel[inst].op.operands());
        }
    }
    insts
}

#[cfg(test)]
mod tests {
    use std::panic::Location;

    use zellige_codegen::Target;
    use zellige_dsl::ir::{Dot, Facts, Type};
    use zellige_dsl::number::DType;

    use super::*;

    /// The steps, and whether they pair up, for one grid over `extents` in steps of 10.
    fn survey(extents: &[i64], has_dot: bool) -> (Option<u64>, bool) {
        let here = Location::caller();
        let mut kernel = Kernel::new("survey", here);
        let (outer, body) = (kernel.body, kernel.create_block());
        let mut axis = |&extent: &i64| {
            kernel.append_param(body, Type::INDEX, Facts::unknown(DType::I64));
            kernel.append_value(outer, Op::Const(extent as u64), Type::INDEX, here)
        };
        let (steps, extents) = (vec![10; extents.len()], extents.iter().map(&mut axis).collect());
        if has_dot {
            let tile = Type::new(DType::F32, [8, 8]);
            let a = kernel.append_value(body, Op::Const(0), tile.clone(), here);
            let dot = Dot { a, b: a, a_scales: None, b_scales: None, sum: None };
            kernel.append_value(body, Op::Dot(dot), tile, here);
        }
        kernel.append(outer, Op::Grid { extents, steps, body }, vec![], here);
        kernel.verify().unwrap();
        let preflight = Preflight::new(Arc::new(kernel));
        let checked = preflight.check(&Arguments::default()).unwrap();
        let gpu = Gpu::from(Target::Sm90a);
        (checked.steps(), checked.options(gpu, &Arguments::default()).pairs)
    }

    #[test]
    fn only_large_and_even_grids_of_dots_pair_up() {
        assert_eq!(survey(&[111, 120], true), (Some(144), true));
        assert_eq!(survey(&[150, 150], true), (Some(225), true));
        assert_eq!(survey(&[30, 20, 400], true), (Some(240), true));
        assert_eq!(survey(&[120, 120], false), (Some(144), false));
        assert_eq!(survey(&[130, 120], true), (Some(156), false));
        assert_eq!(survey(&[60, 220], true), (Some(132), false));
        assert_eq!(survey(&[2000], true), (Some(200), false));
        assert_eq!(survey(&[-5, 120], true), (Some(0), false));
    }
}
