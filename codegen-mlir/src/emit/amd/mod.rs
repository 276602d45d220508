//! AMD's instructions, as `rocdl` operations and LLVM's intrinsics.

mod memory;
mod mfma;
mod numbers;

use super::isa::{Buffers, Dialect, Isa, Threads, WordCasts};
use crate::machine::cdna::{LANES, SIMDS};
use crate::mlir::{Builder, Ssa};
use crate::{Launch, Target};

pub fn dialect(target: Target) -> Dialect {
    let target_attribute = format!(r#"#rocdl.target<chip = "{target}">"#);
    Dialect { name: "rocdl", target_attribute, passes: &[] }
}

pub struct Amd<'c> {
    b: &'c Builder<'c>,
    target: Target,
}

impl<'c> Isa<'c> for Amd<'c> {
    fn buffers(&self) -> Option<&dyn Buffers<'c>> {
        Some(self)
    }

    fn word_casts(&self) -> Option<&dyn WordCasts<'c>> {
        Some(self)
    }
}

/// What a wave has in flight, of which it can wait for all but the last few.
#[derive(Clone, Copy)]
enum Counter {
    /// `vmcnt`: accesses to global memory, with the copies from there.
    Global,
    /// `lgkmcnt`: accesses to shared memory.
    Shared,
}

impl<'c> Amd<'c> {
    pub fn new(b: &'c Builder<'c>, target: Target) -> Self {
        Self { b, target }
    }

    /// `s_waitcnt`. It has `vmcnt` in bits 0-3 and 14-15, and `lgkmcnt` in 8-11. With all its bits
    /// set, a counter is not waited for.
    fn wait(&self, counter: Counter, pending: usize) {
        let [global, shared] = match counter {
            Counter::Global => [pending.min(62), 15],
            Counter::Shared => [63, pending.min(14)],
        };
        let bits = (global % 16) | 0x70 | (shared << 8) | ((global / 16) << 14);
        self.b.op("rocdl.s.waitcnt").attribute("bitfield", &format!("{bits} : i32")).emit();
    }

    /// The `word` of another lane among these 16, chosen by a DPP `control`.
    fn permute(&self, word: Ssa<'c>, control: usize) -> Ssa<'c> {
        let (b, all) = (self.b, self.b.i32(0xf));
        let operands = [b.poison(word.ty()), word, b.i32(control), all, all, b.bool(true)];
        b.intrinsic("llvm.amdgcn.update.dpp", &operands, word.ty())
    }
}

impl<'c> Threads<'c> for Amd<'c> {
    fn entry_attributes(&self, launch: &Launch) -> Vec<(&'static str, String)> {
        const MAX_WAVES: usize = 8;
        // LLVM does not see dynamic shared memory, and would save registers for waves that cannot fit.
        let blocks = (self.target.shared_bytes() / launch.shared_bytes.max(1)) as usize;
        let (threads, waves) = (launch.threads, launch.threads as usize / LANES);
        let [least, most] =
            [1, blocks].map(|blocks| (blocks * waves).div_ceil(SIMDS).min(MAX_WAVES));
        vec![
            ("rocdl.kernel", "unit".to_owned()),
            ("rocdl.flat_work_group_size", format!(r#""{threads},{threads}""#)),
            ("rocdl.reqd_work_group_size", format!("array<i32: {threads}, 1, 1>")),
            ("passthrough", format!(r#"[["amdgpu-waves-per-eu", "{least},{most}"]]"#)),
        ]
    }

    fn thread_index(&self) -> Ssa<'c> {
        self.b.intrinsic("llvm.amdgcn.workitem.id.x", &[], self.b.int_ty(32))
    }

    fn block_index(&self) -> Ssa<'c> {
        self.b.intrinsic("llvm.amdgcn.workgroup.id.x", &[], self.b.int_ty(32))
    }

    // Left to itself, LLVM loads all at the start, and spills them in runs of 16 registers.
    fn load_parameter(&self, zero: Ssa<'c>, index: usize) -> Option<Ssa<'c>> {
        let (b, pointer) = (self.b, self.b.ty("!llvm.ptr<4>"));
        let first = b.intrinsic("llvm.amdgcn.kernarg.segment.ptr", &[], pointer);
        let load = b.op("llvm.load").operands(&[b.element_pointer(first, "i64", zero + index)]);
        Some(load.attribute("alignment", "8 : i64").flag("invariant", true).result(b.int_ty(64)))
    }

    fn block_count(&self) -> Option<Ssa<'c>> {
        None
    }

    fn uniform(&self, word: Ssa<'c>) -> Ssa<'c> {
        self.b.intrinsic("llvm.amdgcn.readfirstlane", &[word], word.ty())
    }

    fn shuffle_xor(&self, word: Ssa<'c>, mask: usize) -> Ssa<'c> {
        const MIRROR_EIGHT: usize = 0x141;
        const ROTATE_BY_EIGHT: usize = 0x128;
        let in_fours = |mask: usize| (0..4).map(|lane| (lane ^ mask) << (2 * lane)).sum();
        match mask {
            1 | 2 => self.permute(word, in_fours(mask)),
            4 => self.permute(self.permute(word, MIRROR_EIGHT), in_fours(3)),
            8 => self.permute(word, ROTATE_BY_EIGHT),
            _ => {
                // Swapped with itself, a word gives each lane its own and the other's, in some order.
                let (name, no) = (format!("llvm.amdgcn.permlane{mask}.swap"), self.b.bool(false));
                let both = self.b.call(&name, &[word, word, no, no]).fields(&[word.ty(); 2]);
                both[0] ^ both[1] ^ word
            }
        }
    }

    // A fence would wait for the copies in flight as well.
    fn sync_consumers(&self, _: usize) {
        self.wait(Counter::Shared, 0);
        self.b.op("rocdl.s.barrier").emit();
    }

    fn await_accesses(&self) {
        self.wait(Counter::Global, 0);
    }
}
