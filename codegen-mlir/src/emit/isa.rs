//! The instructions that a target supplies to the emitter.
//!
//! Shared addresses are `i32` byte offsets from the start of the block's shared memory, global
//! addresses are `i64`, and a *word* is an `i32` of packed elements.

use zellige_dsl::ir::{AtomicOp, UnaryOp};
use zellige_dsl::number::DType;

use crate::layout::SharedLayout;
use crate::machine::Mma;
use crate::mlir::{Builder, PendingOp, Ssa};
use crate::passes::schedule::Baton;
use crate::{Launch, Target};

/// How a target appears in MLIR.
pub struct Dialect {
    pub name: &'static str,
    /// The attribute of the `gpu.module` that selects the chip.
    pub target_attribute: String,
    /// The passes that lower the dialect's operations.
    pub passes: &'static [&'static str],
}

impl Target {
    pub(crate) fn dialect(self) -> Dialect {
        if self.is_amd() { super::amd::dialect(self) } else { super::nvidia::dialect(self) }
    }

    pub(super) fn isa<'c>(self, builder: &'c Builder<'c>) -> Box<dyn Isa<'c> + 'c> {
        if self.is_amd() {
            return Box::new(super::amd::Amd::new(builder, self));
        }
        Box::new(super::nvidia::Nvidia::new(builder, self))
    }
}

/// All that the emitter needs of a target. The passes call only for the units that its machine has.
pub trait Isa<'c>: Threads<'c> + Numbers<'c> + Memory<'c> + WarpMatrices<'c> {
    fn engines(&self) -> Option<&dyn Engines<'c>> {
        None
    }

    fn buffers(&self) -> Option<&dyn Buffers<'c>> {
        None
    }

    fn word_casts(&self) -> Option<&dyn WordCasts<'c>> {
        None
    }
}

/// Units that work beside the threads, and the warps that drive them.
pub trait Engines<'c>: Roles<'c> + Copies<'c> + Matrices<'c> {}

/// Who a thread is, and how threads meet.
pub trait Threads<'c> {
    /// The attributes that make a function the entry point of `launch`.
    fn entry_attributes(&self, launch: &Launch) -> Vec<(&'static str, String)>;

    fn thread_index(&self) -> Ssa<'c>;

    fn block_index(&self) -> Ssa<'c>;

    /// The entry point's parameter at `zero + index`, if each use had better load it again.
    fn load_parameter(&self, _zero: Ssa<'c>, _index: usize) -> Option<Ssa<'c>> {
        None
    }

    /// `None` if the launch must tell.
    fn block_count(&self) -> Option<Ssa<'c>>;

    /// `word`, of which the assembler is told that all lanes have the same.
    fn uniform(&self, word: Ssa<'c>) -> Ssa<'c>;

    /// The `word` of the lane whose number differs from this one's by the bits of `mask`.
    fn shuffle_xor(&self, word: Ssa<'c>, mask: usize) -> Ssa<'c>;

    /// A barrier among the block's first `threads` threads, which orders their shared memory.
    fn sync_consumers(&self, threads: usize);

    /// Makes the next barrier order this thread's accesses to global memory too.
    fn await_accesses(&self) {}
}

/// What a block needs to split into a producer and consumers.
pub trait Roles<'c> {
    /// The attributes of a parameter that is a tensor map.
    fn tensor_map_attributes(&self) -> &'static str;

    /// True in one lane of the warp, always the same.
    fn elect(&self) -> Ssa<'c>;

    fn sync_warp(&self);

    /// Moves registers from the producer's warps to the consumers', who then have `consumer_registers`.
    fn trade_registers(&self, is_producer: bool, consumer_warps: usize, consumer_registers: usize);
}

/// Arithmetic that LLVM has no portable form of.
pub trait Numbers<'c> {
    /// The hardware's approximation of `op`, one of those that the IR allows to be inexact.
    fn approximate(&self, op: UnaryOp, x: Ssa<'c>) -> Ssa<'c>;

    /// Two `f32` as the 16 bits of two saturated 8-bit floats, the first one lowest, if an
    /// instruction does that.
    fn to_fp8_pair(&self, dtype: DType, pair: [Ssa<'c>; 2]) -> Option<Ssa<'c>>;

    /// Two `f32` as the byte of two saturated `e2m1`, the first one lowest.
    fn to_e2m1_pair(&self, pair: [Ssa<'c>; 2]) -> Ssa<'c>;

    /// The inverse of [`Self::to_fp8_pair`], as a vector of two `f16`.
    fn widen_fp8_pair(&self, dtype: DType, bits: Ssa<'c>) -> Option<Ssa<'c>>;

    /// Two narrow floats as `bf16` or `f32`, if the target has a shorter way than the common one.
    fn widen_pair(&self, _from: DType, _to: DType, _pair: [Ssa<'c>; 2]) -> Option<[Ssa<'c>; 2]> {
        None
    }
}

/// Conversions of a whole word of 8-bit or 4-bit floats.
pub trait WordCasts<'c> {
    /// Its codes times `scale`, an `f32` of which only the exponent counts.
    fn widen(&self, from: DType, to: DType, word: Ssa<'c>, scale: Ssa<'c>) -> Vec<Ssa<'c>>;

    /// The word of these `f32`, saturated.
    fn narrow(&self, to: DType, values: &[Ssa<'c>]) -> Ssa<'c>;
}

/// Ordinary accesses, of up to 16 bytes. Fewer than 4 are the low end of a word.
pub trait Memory<'c> {
    /// The operation `name` on `operands` and a pointer to `offset` in shared memory.
    fn access_shared(&self, name: &str, operands: &[Ssa<'c>], offset: Ssa<'c>) -> PendingOp<'c>;

    /// The words at `address` if it is `valid`, else `fill`.
    fn load(
        &self,
        address: Ssa<'c>,
        valid: Ssa<'c>,
        fill: &[Ssa<'c>],
        bytes: usize,
        read_only: bool,
    ) -> Vec<Ssa<'c>>;

    fn store(&self, address: Ssa<'c>, valid: Ssa<'c>, words: &[Ssa<'c>], bytes: usize);

    /// Whether one instruction does `op`. Some does [`AtomicOp::CompareExchange`] on any type.
    fn has_atomic(&self, op: AtomicOp, dtype: DType) -> bool;

    /// What was at the site, or zero if that is not valid. `operands` are the expected element, if
    /// any, and the new one.
    fn atomic(&self, op: AtomicOp, site: AtomicSite<'c>, operands: &[Ssa<'c>]) -> Ssa<'c>;
}

/// One element for an atomic to change.
#[derive(Clone, Copy)]
pub struct AtomicSite<'c> {
    pub dtype: DType,
    pub address: Ssa<'c>,
    pub valid: Ssa<'c>,
    /// Whether it acquires and releases, for the whole GPU.
    pub is_ordered: bool,
}

/// Accesses at `i32` offsets from a *descriptor*, which all lanes share. At an offset with the bit
/// [`OUT_OF_RANGE`], they read zeros and write nothing.
pub trait Buffers<'c> {
    /// The descriptor of a near tile at `address`. Unless it `exists`, every offset is out of range.
    fn describe(&self, address: Ssa<'c>, exists: Ssa<'c>) -> Ssa<'c>;

    fn load(&self, descriptor: Ssa<'c>, offset: Ssa<'c>, bytes: usize) -> Vec<Ssa<'c>>;

    fn store(&self, descriptor: Ssa<'c>, offset: Ssa<'c>, words: &[Ssa<'c>], bytes: usize);

    /// Starts a copy of `bytes` for each lane. They land side by side from `shared` on, each in at
    /// least a word.
    fn copy(&self, descriptor: Ssa<'c>, offset: Ssa<'c>, shared: Ssa<'c>, bytes: usize);

    /// Waits until at most the last `pending` of this warp's copies have not landed.
    fn await_copies(&self, pending: usize);
}

pub const OUT_OF_RANGE: usize = 1 << 31;

/// Asynchronous copies, and the barriers in shared memory that report on them.
///
/// A barrier's *phase* flips once it has had all its arrivals and all the bytes that it expects.
pub trait Copies<'c> {
    fn init_barrier(&self, barrier: Ssa<'c>, arrivals: usize);

    /// Holds all threads of the block, or of its `cluster`, until they can use the new barriers.
    fn publish_barriers(&self, cluster: bool);

    /// Waits until the barrier's phase is no longer `phase`.
    fn wait(&self, barrier: Ssa<'c>, phase: Ssa<'c>);

    /// Whether [`Self::wait`] would return at once.
    fn has_flipped(&self, barrier: Ssa<'c>, phase: Ssa<'c>) -> Ssa<'c>;

    /// Arrives at the barrier: in this block, or in the given one of the cluster.
    fn arrive(&self, barrier: Ssa<'c>, block: Option<Ssa<'c>>);

    /// Arrives, and makes the barrier wait for `bytes` more.
    fn arrive_expecting(&self, barrier: Ssa<'c>, bytes: usize);

    /// Starts a copy of `bytes` for this lane: of zeros, unless the source is `valid`.
    fn copy(&self, shared: Ssa<'c>, global: Ssa<'c>, valid: Ssa<'c>, bytes: usize);

    /// Closes the group of this lane's copies since the last one.
    fn commit_copies(&self);

    /// Waits until at most `pending` of those groups have not landed.
    fn await_copies(&self, pending: usize);

    /// Arrives once this lane's copies have landed.
    fn arrive_after_copies(&self, barrier: Ssa<'c>);

    fn prefetch_tensor_map(&self, map: Ssa<'c>);

    /// Starts a copy of the box at `corner`: with `multicast`, to both blocks of the cluster.
    fn bulk_load(
        &self,
        map: Ssa<'c>,
        corner: &[Ssa<'c>],
        shared: Ssa<'c>,
        barrier: Ssa<'c>,
        multicast: bool,
    );

    fn bulk_store(&self, map: Ssa<'c>, corner: &[Ssa<'c>], shared: Ssa<'c>);

    /// Waits until at most `pending` of this thread's bulk stores still read shared memory.
    fn await_bulk_reads(&self, pending: usize);

    /// Orders this thread's bulk stores and its ordinary accesses to global memory.
    fn fence_bulk_stores(&self);

    /// Makes this thread's writes to shared memory visible to copy engines and matrix instructions.
    fn publish_shared(&self);
}

/// Matrix instructions that one warp runs to their end, on registers.
pub trait WarpMatrices<'c> {
    /// `sum` plus the product of `operands`. All are in the order of their [`Mma`]'s fragments.
    /// `scales` are this lane's, of those that the instruction applies.
    fn multiply_add(
        &self,
        mma: &Mma,
        operands: [&[Ssa<'c>]; 2],
        scales: [Option<Ssa<'c>>; 2],
        sum: &[Ssa<'c>],
    ) -> Vec<Ssa<'c>>;

    /// `count` words from shared memory, where each lane gives the `address` of some that others get.
    /// With `transposed`, a lane's elements of that type come from different rows.
    fn load_blocks(
        &self,
        address: Ssa<'c>,
        count: usize,
        transposed: Option<DType>,
    ) -> Vec<Ssa<'c>>;

    /// Keeps a thread's instructions so far before those to come, unless the assembler knows better.
    fn keep_order(&self) {}
}

/// An operand of a matrix instruction in shared memory.
#[derive(Clone, Copy)]
pub struct SharedOperand<'c, 'a> {
    pub layout: &'a SharedLayout,
    pub start: Ssa<'c>,
    /// The first element that the instruction reads.
    pub corner: [usize; 2],
}

/// The left operand of a matrix instruction.
pub enum LeftOperand<'c, 'a> {
    Shared(SharedOperand<'c, 'a>),
    /// In the order of [`Mma::a`].
    Words(Vec<Ssa<'c>>),
}

/// The operands of one matrix instruction.
pub struct Term<'c, 'a> {
    pub a: LeftOperand<'c, 'a>,
    pub b: SharedOperand<'c, 'a>,
}

/// Asynchronous matrix instructions. A thread must not touch their registers until they finish.
pub trait Matrices<'c> {
    /// Opens a group of instructions, after which their registers are the hardware's.
    fn begin_group(&self);

    /// The sum of the products of `terms`, and of `sum` if it `accumulates`. Either way the result
    /// takes `sum`'s registers.
    fn multiply(
        &self,
        mma: &Mma,
        warp: Ssa<'c>,
        terms: &[Term<'c, '_>],
        sum: &[Ssa<'c>],
        accumulates: bool,
    ) -> Vec<Ssa<'c>>;

    fn commit_group(&self);

    /// Waits until at most `pending` groups are unfinished.
    fn await_groups(&self, pending: usize);

    /// Does `action` for the group of `warp`, which is one of `warps`.
    fn baton(&self, action: Baton, warp: Ssa<'c>, warps: usize);

    /// A 32-bit register, whose definition and uses LLVM cannot move across this point.
    fn pin(&self, register: Ssa<'c>) -> Ssa<'c>;

    /// `partial * factor + sum`, which LLVM cannot move: neither before the wait for `partial`, nor
    /// past the instruction that overwrites it.
    fn promote(&self, partial: Ssa<'c>, factor: Ssa<'c>, sum: Ssa<'c>) -> Ssa<'c>;

    /// Writes 16 rows by 16 columns of 16-bit sums, whose `words` are in the order of
    /// [`Mma::sum`]. `address_of` gives the shared address of a row and column of them.
    fn store_fragment(
        &self,
        lane: Ssa<'c>,
        words: &[Ssa<'c>],
        address_of: &mut dyn FnMut([Ssa<'c>; 2]) -> Ssa<'c>,
    );
}

/// The symbol of the block's dynamic shared memory.
pub const SHARED_MEMORY: &str = "shared_memory";

/// A pointer to the byte at `offset` of shared memory.
pub fn shared_pointer<'c>(b: &'c Builder<'c>, offset: Ssa<'c>) -> Ssa<'c> {
    let pointer = b.ty("!llvm.ptr<3>");
    let symbol = format!("@{SHARED_MEMORY}");
    let start = b.op("llvm.mlir.addressof").attribute("global_name", &symbol).result(pointer);
    b.element_pointer(start, "i8", offset)
}
