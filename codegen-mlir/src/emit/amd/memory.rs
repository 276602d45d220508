//! Loads, stores and atomics: by address, through buffer descriptors, and in shared memory (LDS).

use zellige_dsl::ir::AtomicOp;
use zellige_dsl::number::DType;

use super::{Amd, Counter};
use crate::emit::isa::{AtomicSite, Buffers, Memory, Threads};
use crate::emit::words::{join_words, split_words, vector_type};
use crate::mlir::{PendingOp, Ssa};
use crate::reach::NEAR_BYTES;

/// The alias scope of the copies into shared memory, which every other access there is declared to
/// be outside of. LLVM would otherwise wait for all of them before each. We count them ourselves.
const COPIES: &str = r#"[#llvm.alias_scope<id = "copies", domain = <id = "shared memory">>]"#;

/// The codes of LLVM's memory orderings.
const RELAXED: &str = "2 : i64";
const ACQUIRE: &str = "4 : i64";
const ACQUIRE_RELEASE: &str = "6 : i64";

impl<'c> Amd<'c> {
    fn pointer(&self, address: Ssa<'c>, space: usize) -> Ssa<'c> {
        address.convert("llvm.inttoptr", self.b.ty(&format!("!llvm.ptr<{space}>")))
    }

    fn global_pointer(&self, address: Ssa<'c>) -> Ssa<'c> {
        self.pointer(address, 1)
    }

    /// The block's shared memory is all dynamic, so it starts at zero.
    fn shared_pointer(&self, offset: Ssa<'c>) -> Ssa<'c> {
        self.pointer(offset, 3)
    }

    fn words(&self, vector: Ssa<'c>, bytes: usize) -> Vec<Ssa<'c>> {
        split_words(self.b, vector, bytes).into_iter().map(|word| word.to_bits(32)).collect()
    }

    fn update(&self, op: AtomicOp, site: AtomicSite<'c>, operands: &[Ssa<'c>]) -> Ssa<'c> {
        let (b, dtype, pointer) = (self.b, site.dtype, self.global_pointer(site.address));
        let by_sign = |signed, unsigned| if dtype.is_signed() { signed } else { unsigned };
        let [order, on_failure] =
            if site.is_ordered { [ACQUIRE_RELEASE, ACQUIRE] } else { [RELAXED; 2] };
        let bits = b.int_ty(dtype.bits());
        let (operation, ty) = match op {
            AtomicOp::Add if dtype.is_float() => ("fadd", b.ty(&dtype.to_string())),
            AtomicOp::Add => ("add", bits),
            AtomicOp::Min => (by_sign("min", "umin"), bits),
            AtomicOp::Max => (by_sign("max", "umax"), bits),
            AtomicOp::And => ("_and", bits),
            AtomicOp::Or => ("_or", bits),
            AtomicOp::Xor => ("_xor", bits),
            AtomicOp::Exchange => ("xchg", bits),
            AtomicOp::CompareExchange => {
                let [expected, new] = [0, 1].map(|i| operands[i].bitcast(bits));
                return (b.op("llvm.cmpxchg").operands(&[pointer, expected, new]))
                    .attribute("success_ordering", order)
                    .attribute("failure_ordering", on_failure)
                    .string("syncscope", "agent")
                    .fields(&[bits, b.int_ty(1)])[0];
            }
        };
        const OPERATIONS: [&str; 12] = [
            "xchg", "add", "sub", "_and", "nand", "_or", "_xor", "max", "min", "umax", "umin",
            "fadd",
        ];
        let code = OPERATIONS.iter().take_while(|&&known| known != operation).count();
        (b.op("llvm.atomicrmw").operands(&[pointer, operands[0].bitcast(ty)]))
            .attribute("bin_op", &format!("{code} : i64"))
            .attribute("ordering", order)
            .string("syncscope", "agent")
            // Tensors lie in the device's own memory, where no operation needs a loop.
            .flag("rocdl.no_fine_grained_memory", true)
            .result(ty)
    }
}

impl<'c> Memory<'c> for Amd<'c> {
    fn access_shared(&self, name: &str, operands: &[Ssa<'c>], offset: Ssa<'c>) -> PendingOp<'c> {
        let op = self.b.op(name).operands(operands).operands(&[self.shared_pointer(offset)]);
        op.attribute("noalias_scopes", COPIES)
    }

    fn load(
        &self,
        address: Ssa<'c>,
        valid: Ssa<'c>,
        fill: &[Ssa<'c>],
        bytes: usize,
        read_only: bool,
    ) -> Vec<Ssa<'c>> {
        self.b.branch(valid, |is_valid| {
            if !is_valid {
                return fill.to_vec();
            }
            let op = self.b.op("llvm.load").operands(&[self.global_pointer(address)]);
            let op = op.attribute("alignment", &format!("{bytes} : i64"));
            self.words(op.flag("invariant", read_only).result(vector_type(self.b, bytes)), bytes)
        })
    }

    fn store(&self, address: Ssa<'c>, valid: Ssa<'c>, words: &[Ssa<'c>], bytes: usize) {
        self.b.when(valid, || {
            let operands = [join_words(self.b, words, bytes), self.global_pointer(address)];
            let op = self.b.op("llvm.store").operands(&operands);
            op.attribute("alignment", &format!("{bytes} : i64")).emit();
        });
    }

    fn has_atomic(&self, op: AtomicOp, dtype: DType) -> bool {
        dtype.is_integer() || !matches!(op, AtomicOp::Min | AtomicOp::Max)
    }

    fn atomic(&self, op: AtomicOp, site: AtomicSite<'c>, operands: &[Ssa<'c>]) -> Ssa<'c> {
        let zero = self.b.constant(self.b.int_ty(site.dtype.bits()), 0);
        self.b.branch(site.valid, |is_valid| {
            let found = if is_valid { self.update(op, site, operands) } else { zero };
            vec![found.bitcast(operands[0].ty())]
        })[0]
    }
}

impl<'c> Buffers<'c> for Amd<'c> {
    fn describe(&self, address: Ssa<'c>, exists: Ssa<'c>) -> Ssa<'c> {
        /// The format is ignored, but the hardware takes a descriptor without one for unbound.
        const WORDS_OF_32_BITS: usize = 7 << 12 | 4 << 15;
        let b = self.b;
        // If LLVM doubts that the lanes agree on a descriptor, it loops over them.
        let range = self.uniform(exists.select(b.i32(NEAR_BYTES), 0)).to_bits(64);
        let (base, stride) =
            (self.global_pointer(self.uniform(address)), b.constant(b.int_ty(16), 0));
        let operands = [base, stride, range, b.i32(WORDS_OF_32_BITS)];
        b.op("rocdl.make.buffer.rsrc").operands(&operands).result(b.ty("!llvm.ptr<8>"))
    }

    fn load(&self, descriptor: Ssa<'c>, offset: Ssa<'c>, bytes: usize) -> Vec<Ssa<'c>> {
        let zero = self.b.i32(0);
        let op = self.b.op("rocdl.raw.ptr.buffer.load").operands(&[descriptor, offset, zero, zero]);
        self.words(op.result(vector_type(self.b, bytes)), bytes)
    }

    fn store(&self, descriptor: Ssa<'c>, offset: Ssa<'c>, words: &[Ssa<'c>], bytes: usize) {
        let zero = self.b.i32(0);
        let operands = [join_words(self.b, words, bytes), descriptor, offset, zero, zero];
        self.b.op("rocdl.raw.ptr.buffer.store").operands(&operands).emit();
    }

    fn copy(&self, descriptor: Ssa<'c>, offset: Ssa<'c>, shared: Ssa<'c>, bytes: usize) {
        let (size, zero) = (self.b.i32(bytes), self.b.i32(0));
        let operands = [descriptor, self.shared_pointer(shared), size, offset, zero, zero, zero];
        let op = self.b.op("rocdl.raw.ptr.buffer.load.lds").operands(&operands);
        op.attribute("alias_scopes", COPIES).emit();
    }

    fn await_copies(&self, pending: usize) {
        self.wait(Counter::Global, pending);
    }
}
