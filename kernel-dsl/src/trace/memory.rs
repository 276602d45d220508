//! Tensors inside a kernel. A view exists only while tracing: each load or store through it
//! becomes an [`Access`] to the argument that it was cut from.

use super::{Recorded, Trace, TraceId};
use crate::host::Array;
use crate::ir::{
    Access, AccessAxis, BinaryOp, Buffer, BufferParam, Op, Predicate, SizeGuard, Type, Value,
    Window,
};
use crate::number::Scaling;

/// A tensor argument, or a view of one.
#[derive(Clone, Debug, Hash)]
pub(crate) struct TracedTensor {
    trace: TraceId,
    codes: Buffer,
    scales: Option<Buffer>,
    /// What the view makes of each axis of the buffers.
    cuts: Vec<Cut>,
    /// For each axis of the view, that of the buffers.
    axes: Vec<usize>,
}

/// What a view makes of one axis of its buffers.
#[derive(Clone, Copy, Debug, Hash)]
struct Cut {
    /// The part that it covers, unless that is the whole.
    window: Option<Window>,
    /// The position in that part, if the view has dropped the axis.
    fixed: Option<Value>,
    /// How many codes share a scale.
    block: usize,
}

impl TracedTensor {
    /// Declares the buffers of the next tensor argument.
    pub fn argument(
        trace: &mut Trace,
        name: &str,
        mutable: bool,
        codes: &Array,
        scales: Option<(&Array, Scaling)>,
    ) -> Self {
        let rank = codes.shape.len();
        let block = |axis| scales.map_or(1, |(_, scaling)| scaling.block_along(axis, rank));
        let mut declare = |name, array: &Array| {
            let class = array.class();
            let buffer = trace.kernel.buffers.push(BufferParam { name, mutable, class });
            trace.shapes.insert(buffer, array.shape.clone());
            buffer
        };
        Self {
            codes: declare(name.to_owned(), codes),
            scales: scales.map(|(scales, _)| declare(format!("{name}.scales"), scales)),
            cuts: (0..rank).map(|i| Cut { window: None, fixed: None, block: block(i) }).collect(),
            axes: (0..rank).collect(),
            trace: trace.id,
        }
    }

    pub fn belongs_to(&self, trace: &Trace) -> bool {
        self.trace == trace.id
    }

    fn name<'t>(&self, trace: &'t Trace) -> &'t str {
        &trace.kernel[self.codes].name
    }

    fn buffer_axis(&self, trace: &Trace, axis: usize) -> Recorded<usize> {
        self.axes.get(axis).copied().ok_or_else(|| {
            format!("`{}` has rank {} here, so no axis {axis}", self.name(trace), self.axes.len())
        })
    }

    /// The part of the buffers' `axis` that the view covers, spelled out even if it is the whole.
    fn window(&self, trace: &mut Trace, axis: usize) -> Recorded<Window> {
        if let Some(window) = self.cuts[axis].window {
            return Ok(window);
        }
        let extent = trace.emit(Op::Dim { buffer: self.codes, axis }, Type::INDEX)?;
        Ok(Window { offset: trace.index(0)?, extent })
    }

    pub fn dim(&self, trace: &mut Trace, axis: usize) -> Recorded<Value> {
        let axis = self.buffer_axis(trace, axis)?;
        Ok(self.window(trace, axis)?.extent)
    }

    pub fn size(&self, trace: &mut Trace, view_axis: usize) -> Recorded<usize> {
        let axis = self.buffer_axis(trace, view_axis)?;
        if self.cuts[axis].window.is_some() {
            return Err(format!(
                "axis {view_axis} of this view of `{}` is cut at run time, so it has no JIT-time \
                 size; use `dim`",
                self.name(trace)
            ));
        }
        let guard = SizeGuard { buffer: self.codes, axis, extent: trace.shapes[&self.codes][axis] };
        if !trace.kernel.guards.contains(&guard) {
            trace.kernel.guards.push(guard);
        }
        Ok(guard.extent)
    }

    /// The part of `start..end` that lies inside this view.
    pub fn slice(
        &self,
        trace: &mut Trace,
        axis: usize,
        start: Value,
        end: Value,
    ) -> Recorded<Self> {
        use BinaryOp::{Add, Max, Min, Sub};
        let axis = self.buffer_axis(trace, axis)?;
        let (parent, zero) = (self.window(trace, axis)?, trace.index(0)?);
        let (start, end) = (trace.binary(Max, start, zero)?, trace.binary(Max, end, zero)?);
        let end = trace.binary(Min, end, parent.extent)?;
        let length = trace.binary(Sub, end, start)?;
        let extent = trace.binary(Max, length, zero)?;
        // An empty window moves to the parent's start. Clamping it to the parent's end would lose
        // what is known to divide `start`, which wide loads and shared scales depend on.
        let has_elements = trace.compare(Predicate::Lt, start, end)?;
        let start = trace.select(has_elements, start, zero)?;
        let offset = trace.binary(Add, parent.offset, start)?;
        let mut view = self.clone();
        view.cuts[axis].window = Some(Window { offset, extent });
        Ok(view)
    }

    pub fn at(&self, index: Value) -> Self {
        let mut view = self.clone();
        view.cuts[view.axes.remove(0)].fixed = Some(index);
        view
    }

    pub fn swap_axes(&self, a: usize, b: usize) -> Self {
        let mut view = self.clone();
        view.axes.swap(a, b);
        view
    }

    pub fn codes(&self) -> Self {
        Self { scales: None, ..self.clone() }
    }

    pub fn scales(&self, trace: &Trace) -> Recorded<Self> {
        let splits_blocks =
            |cut: &Cut| cut.block > 1 && (cut.window.is_some() || cut.fixed.is_some());
        match self.scales {
            Some(scales) if !self.cuts.iter().any(splits_blocks) => {
                Ok(Self { codes: scales, scales: None, ..self.clone() })
            }
            _ => Err(format!(
                "this view of `{}` may cut through its blocks, so its scales are no tensor; \
                 load a tile and take that tile's scales",
                self.name(trace)
            )),
        }
    }

    /// Where the codes of a tile of rank `tile_rank` at `start` lie. Rank 0 is one element.
    fn access(&self, start: &[Value], tile_rank: usize) -> Access {
        let place = |(axis, cut): (usize, &Cut)| {
            let view_axis = self.axes.iter().position(|&visible| visible == axis);
            let start = view_axis.map(|i| start[i]).or(cut.fixed);
            let start = start.expect("an axis is either visible or fixed");
            let tile_axis = view_axis.filter(|_| tile_rank > 0);
            AccessAxis { window: cut.window, ..AccessAxis::dense(start, tile_axis) }
        };
        Access { buffer: self.codes, axes: self.cuts.iter().enumerate().map(place).collect() }
    }

    /// Where the scales of the codes at `codes` lie, and the shape of their tile.
    fn scales_access(
        &self,
        trace: &mut Trace,
        buffer: Buffer,
        codes: &Access,
        codes_shape: &[usize],
    ) -> Recorded<(Access, Vec<usize>)> {
        let (mut axes, mut shape) = (codes.axes.clone(), codes_shape.to_vec());
        for (index, (axis, cut)) in axes.iter_mut().zip(&self.cuts).enumerate() {
            if cut.block == 1 {
                continue;
            }
            let window = self.window(trace, index)?;
            (axis.window, axis.block) = (Some(window), cut.block);
            if let Some(tile_axis) = axis.tile_axis {
                // The longest runs of codes that are sure not to straddle two blocks.
                let run = cut.block.min(1 << shape[tile_axis].trailing_zeros());
                let run = trace.kernel.facts(window.offset).common_multiple(run);
                axis.spacing = trace.kernel.facts(axis.start).common_multiple(run);
                shape[tile_axis] /= axis.spacing;
            }
        }
        Ok((Access { buffer, axes }, shape))
    }

    /// The codes of the tile at `start`, and its scales if it has any.
    pub fn load(
        &self,
        trace: &mut Trace,
        start: &[Value],
        shape: &[usize],
        fill: u64,
    ) -> Recorded<(Value, Option<Value>)> {
        let read = |trace: &mut Trace, access: Access, shape: &[usize], fill| {
            let ty = Type::new(trace.kernel[access.buffer].class.dtype, shape);
            trace.emit(Op::Load { access, fill }, ty)
        };
        let access = self.access(start, shape.len());
        let codes = read(trace, access.clone(), shape, fill)?;
        let Some(scales) = self.scales else { return Ok((codes, None)) };
        let (access, shape) = self.scales_access(trace, scales, &access, shape)?;
        Ok((codes, Some(read(trace, access, &shape, 0)?)))
    }

    pub fn store(
        &self,
        trace: &mut Trace,
        start: &[Value],
        codes: Value,
        scales: Option<Value>,
    ) -> Recorded<()> {
        let shape = trace.ty(codes).shape;
        let access = self.access(start, shape.len());
        trace.emit_with_results(Op::Store { access: access.clone(), tile: codes }, vec![])?;
        let Some((buffer, scales)) = self.scales.zip(scales) else { return Ok(()) };

        let (access, needed) = self.scales_access(trace, buffer, &access, &shape)?;
        let (name, found) = (self.name(trace), trace.ty(scales).shape);
        if let Some(axis) = access.axes.iter().position(|axis| axis.spacing != axis.block) {
            let block = access.axes[axis].block;
            return Err(format!(
                "a store to `{name}` must cover whole blocks: along its axis {axis}, the tile's \
                 extent, its start and the start of any slice must be known multiples of {block}; \
                 take them from `grid`, `step_by` or `next_multiple_of`"
            ));
        }
        if found != needed {
            return Err(format!(
                "a tile {shape:?} of `{name}` has scales {needed:?}, but this one has {found:?}"
            ));
        }
        trace.emit_with_results(Op::Store { access, tile: scales }, vec![]).map(drop)
    }
}
