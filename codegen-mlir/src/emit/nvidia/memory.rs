//! Loads, stores and atomics in global memory.

use zellige_dsl::ir::AtomicOp;
use zellige_dsl::number::DType;

use super::{Nvidia, register_list, tied_constraints};
use crate::Target;
use crate::emit::isa::{AtomicSite, Memory, shared_pointer};
use crate::mlir::{PendingOp, Ssa};

/// The suffix of an access of `bytes`, and its registers, numbered from `first`.
fn vector_operand(bytes: usize, first: usize) -> (String, String) {
    match bytes {
        ..=4 => (format!("u{}", 8 * bytes), format!("${first}")),
        _ => (format!("v{}.u32", bytes / 4), register_list(first, bytes / 4)),
    }
}

// LLVM has no predicated access, and a branch around each would split the code at every vector.
impl<'c> Memory<'c> for Nvidia<'c> {
    fn access_shared(&self, name: &str, operands: &[Ssa<'c>], offset: Ssa<'c>) -> PendingOp<'c> {
        self.b.op(name).operands(operands).operands(&[shared_pointer(self.b, offset)])
    }

    fn load(
        &self,
        address: Ssa<'c>,
        valid: Ssa<'c>,
        fill: &[Ssa<'c>],
        bytes: usize,
        read_only: bool,
    ) -> Vec<Ssa<'c>> {
        let (count, (suffix, words)) = (fill.len(), vector_operand(bytes, 0));
        let (cache, clobber) = if read_only { (".nc", "") } else { ("", ",~{memory}") };
        let text =
            format!("@${} ld.global{cache}.{suffix} {words}, [${}];", 2 * count, 2 * count + 1);
        let constraints = format!("{},b,l{clobber}", tied_constraints('r', count));
        let operands = [fill, &[valid, address]].concat();
        self.b.assembly(&text, &constraints, &operands, &vec![fill[0].ty(); count], false)
    }

    fn store(&self, address: Ssa<'c>, valid: Ssa<'c>, words: &[Ssa<'c>], bytes: usize) {
        let (suffix, registers) = vector_operand(bytes, 2);
        let text = format!("@$0 st.global.{suffix} [$1], {registers};");
        let constraints = format!("b,l{},~{{memory}}", ",r".repeat(words.len()));
        self.b.assembly(&text, &constraints, &[&[valid, address], words].concat(), &[], false);
    }

    fn has_atomic(&self, op: AtomicOp, dtype: DType) -> bool {
        match op {
            AtomicOp::Add if dtype == DType::BF16 => {
                !matches!(self.target, Target::Sm80 | Target::Sm89)
            }
            AtomicOp::Min | AtomicOp::Max => dtype.is_integer(),
            _ => true,
        }
    }

    fn atomic(&self, op: AtomicOp, site: AtomicSite<'c>, operands: &[Ssa<'c>]) -> Ssa<'c> {
        let (AtomicSite { dtype, address, valid, .. }, bits) = (site, site.dtype.bits());
        let sign = if dtype.is_signed() { 's' } else { 'u' };
        let operation = match op {
            AtomicOp::Add if dtype.is_integer() => format!("add.u{bits}"),
            AtomicOp::Add if dtype == DType::F32 => "add.f32".to_owned(),
            AtomicOp::Add => format!("add.noftz.{dtype}"),
            AtomicOp::Min => format!("min.{sign}{bits}"),
            AtomicOp::Max => format!("max.{sign}{bits}"),
            AtomicOp::And => format!("and.b{bits}"),
            AtomicOp::Or => format!("or.b{bits}"),
            AtomicOp::Xor => format!("xor.b{bits}"),
            AtomicOp::Exchange => format!("exch.b{bits}"),
            AtomicOp::CompareExchange => format!("cas.b{bits}"),
        };
        let order = if site.is_ordered { "acq_rel" } else { "relaxed" };
        let values = if operands.len() == 1 { "$4" } else { "$4, $5" };
        let text = format!("@$2 atom.{order}.gpu.global.{operation} $0, [$3], {values};");
        let (class, ty) = (self.register_class(operands[0]), operands[0].ty());
        let constraints =
            format!("={class},0,b,l{},~{{memory}}", format!(",{class}").repeat(operands.len()));
        let zero = self.b.constant(self.b.int_ty(bits), 0).bitcast(ty);
        let operands = [&[zero, valid, address], operands].concat();
        self.b.assembly(&text, &constraints, &operands, &[ty], false)[0]
    }
}
