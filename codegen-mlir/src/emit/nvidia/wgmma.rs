//! Hopper's warpgroup matrix instructions.
//!
//! They are inline PTX because MLIR 22's `nvvm.wgmma.mma_async` takes no operand from registers.

use super::{CONSUMER_BARRIER, Nvidia, register_list, tied_constraints};
use crate::emit::isa::{LeftOperand, Matrices, SharedOperand, Term, shared_pointer};
use crate::layout::SharedLayout;
use crate::machine::nvidia::{GROUP_WARPS, LANES, type_suffix};
use crate::machine::{Mma, Side};
use crate::mlir::Ssa;
use crate::passes::schedule::Baton;

/// The rows of one instruction.
const GROUP_ROWS: usize = 64;

impl<'c> Nvidia<'c> {
    /// The descriptor of `operand`. Its distances count units of 16 bytes:
    ///
    /// ```text
    /// bit 0    the address
    /// bit 16   from one strip to the next; read only if the operand is transposed
    /// bit 32   from one period of 8 rows to the next
    /// bit 62   the swizzle: 1, 2 or 3 for 128, 64 or 32 bytes
    /// ```
    fn descriptor(&self, operand: SharedOperand<'c, '_>) -> Ssa<'c> {
        let SharedOperand { layout, start, corner } = operand;
        let swizzle = 8 - layout.row_bytes().ilog2() as usize;
        let high = (swizzle << 30) | (SharedLayout::SWIZZLE_ROWS * layout.row_bytes() / 16);
        // In a cluster, the upper bits of an address name the block.
        let window = self.shared_address(self.b.i32(0)) & 0x3ffff;
        let low = (window + start) / 16 + ((layout.strip_bytes() / 16) << 16);
        // Built from halves, or LLVM would widen the whole sum. Each corner then costs one addition.
        let text = format!("mov.b64 $0, {{$1, {high}}};");
        self.b.assembly(&text, "=l,r", &[low], &[self.b.int_ty(64)], true)[0]
            + layout.offset_of(&corner) / 16
    }
}

impl<'c> Matrices<'c> for Nvidia<'c> {
    fn begin_group(&self) {
        self.b.op("nvvm.wgmma.fence.aligned").emit();
    }

    // One piece of assembly for all the terms, as each piece costs LLVM time for every register.
    fn multiply(
        &self,
        mma: &Mma,
        warp: Ssa<'c>,
        terms: &[Term<'c, '_>],
        sum: &[Ssa<'c>],
        accumulates: bool,
    ) -> Vec<Ssa<'c>> {
        let ([_, n, k], [a_type, _]) = (mma.shape, mma.dtypes);
        let types = type_suffix(mma.dtypes).expect("the machine chose this instruction");
        let opcode = format!("wgmma.mma_async.sync.aligned.m{GROUP_ROWS}n{n}k{k}.{types}");
        let signs = if a_type.is_float() { ", 1, 1" } else { "" };
        let is_transposed = |side: Side, operand: &SharedOperand<'_, '_>| match a_type.bits() {
            16 => format!(", {}", u8::from(operand.layout.inner() != side.depth_axis())),
            _ => String::new(),
        };
        let (mut constraints, mut operands) =
            (tied_constraints(self.register_class(sum[0]), sum.len()), sum.to_vec());
        let mut operand = |class: &str, values: &[Ssa<'c>]| {
            let first = sum.len() + operands.len();
            constraints += &format!(",{class}").repeat(values.len());
            operands.extend(values);
            if let [_] = values { format!("${first}") } else { register_list(first, values.len()) }
        };
        let instruction = |(index, Term { a, b }): (usize, &Term<'c, '_>)| {
            let (a_text, a_flag) = match a {
                LeftOperand::Words(words) => (operand("r", words), String::new()),
                LeftOperand::Shared(a) => {
                    let start = a.start + warp / GROUP_WARPS * a.layout.offset_of(&[GROUP_ROWS, 0]);
                    let descriptor = self.descriptor(SharedOperand { start, ..*a });
                    (operand("l", &[descriptor]), is_transposed(Side::A, a))
                }
            };
            let (b_text, b_flag) =
                (operand("l", &[self.descriptor(*b)]), is_transposed(Side::B, b));
            let (sums, adds) = (register_list(0, sum.len()), u8::from(accumulates || index > 0));
            format!("{opcode} {sums}, {a_text}, {b_text}, {adds}{signs}{a_flag}{b_flag};")
        };
        let text = terms.iter().enumerate().map(instruction).collect::<Vec<_>>().join("\n\t");
        self.b.assembly(&text, &constraints, &operands, &vec![sum[0].ty(); sum.len()], false)
    }

    fn commit_group(&self) {
        self.b.op("nvvm.wgmma.commit.group.sync.aligned").emit();
    }

    fn await_groups(&self, pending: usize) {
        self.b
            .op("nvvm.wgmma.wait.group.sync.aligned")
            .attribute("group", &format!("{pending} : i64"))
            .emit();
    }

    // Each group has a named barrier, at which it meets the group before it.
    fn baton(&self, action: Baton, warp: Ssa<'c>, warps: usize) {
        let (group, groups) = (warp / GROUP_WARPS, warps / GROUP_WARPS);
        let meet = |verb: &str, group: Ssa<'c>| {
            let text = format!("bar.{verb} $0, {};", 2 * GROUP_WARPS * LANES);
            self.b.assembly(&text, "r", &[group + (CONSUMER_BARRIER + 1)], &[], false);
        };
        let (take, pass) = (|| meet("sync", group), || meet("arrive", (group + 1) % groups));
        match action {
            _ if groups == 1 => {}
            Baton::Offer => self.b.when(group.equals(groups - 1), pass),
            Baton::Take => take(),
            Baton::Pass => pass(),
            Baton::Withdraw => self.b.when(group.equals(0), take),
        }
    }

    fn pin(&self, register: Ssa<'c>) -> Ssa<'c> {
        let constraints = tied_constraints(self.register_class(register), 1);
        self.b.assembly("", &constraints, &[register], &[register.ty()], false)[0]
    }

    fn promote(&self, partial: Ssa<'c>, factor: Ssa<'c>, sum: Ssa<'c>) -> Ssa<'c> {
        let text = "fma.rn.f32 $0, $1, $2, $3;";
        self.b.assembly(text, "=f,f,f,f", &[partial, factor, sum], &[sum.ty()], false)[0]
    }

    fn store_fragment(
        &self,
        lane: Ssa<'c>,
        words: &[Ssa<'c>],
        address_of: &mut dyn FnMut([Ssa<'c>; 2]) -> Ssa<'c>,
    ) {
        // Each lane names one row of one of the four 8x8 blocks.
        let pointer = shared_pointer(self.b, address_of([lane % 16, lane / 16 * 8]));
        (self.b.op("nvvm.stmatrix").operands(&[pointer]).operands(words))
            .attribute("layout", "#nvvm.mma_layout<row>")
            .attribute("shape", "#nvvm.ld_st_matrix_shape<m = 8, n = 8>")
            .attribute("eltType", "#nvvm.ld_st_matrix_elt_type<b16>")
            .emit();
    }
}
