//! NVIDIA's instructions, as `nvvm` operations and, where none serves, as inline PTX.

mod copies;
mod memory;
mod mma;
mod numbers;
mod wgmma;

use super::isa::{Dialect, Engines, Isa, Roles, Threads, shared_pointer};
use crate::machine::nvidia::{GROUP_WARPS, LANES, equal_share_of_registers};
use crate::mlir::{Builder, Ssa};
use crate::{Launch, Target};

pub fn dialect(target: Target) -> Dialect {
    let [major, minor] = target.ptx_version();
    // The assembler optimises again, so LLVM's higher levels only cost time.
    let target_attribute =
        format!(r#"#nvvm.target<chip = "{target}", features = "+ptx{major}{minor}", O = 1>"#);
    Dialect { name: "nvvm", target_attribute, passes: &["convert-nvvm-to-llvm"] }
}

/// Barrier 0 is the whole block's.
const CONSUMER_BARRIER: usize = 1;

pub struct Nvidia<'c> {
    b: &'c Builder<'c>,
    target: Target,
}

impl<'c> Isa<'c> for Nvidia<'c> {
    fn engines(&self) -> Option<&dyn Engines<'c>> {
        Some(self)
    }
}

impl<'c> Engines<'c> for Nvidia<'c> {}

impl<'c> Nvidia<'c> {
    pub fn new(b: &'c Builder<'c>, target: Target) -> Self {
        Self { b, target }
    }

    /// The constraint that passes `value` to inline PTX.
    fn register_class(&self, value: Ssa<'c>) -> char {
        let classes = [("f32", 'f'), ("i16", 'h'), ("i64", 'l')];
        classes
            .into_iter()
            .find(|(ty, _)| value.ty() == self.b.ty(ty))
            .map_or('r', |(_, class)| class)
    }

    fn special_register(&self, name: &str) -> Ssa<'c> {
        self.b.op(&format!("nvvm.read.ptx.sreg.{name}")).result(self.b.int_ty(32))
    }

    fn all_lanes(&self) -> Ssa<'c> {
        self.b.i32(u32::MAX as usize)
    }

    fn shuffle(&self, kind: &str, word: Ssa<'c>, lane: usize) -> Ssa<'c> {
        let operands = [self.all_lanes(), word, self.b.i32(lane), self.b.i32(LANES - 1)];
        let op = self.b.op("nvvm.shfl.sync").operands(&operands);
        op.attribute("kind", &format!("#nvvm<shfl_kind {kind}>")).result(word.ty())
    }

    /// The address of `offset` in the shared window, as PTX takes it.
    fn shared_address(&self, offset: Ssa<'c>) -> Ssa<'c> {
        shared_pointer(self.b, offset).convert("llvm.ptrtoint", self.b.int_ty(32))
    }
}

impl<'c> Threads<'c> for Nvidia<'c> {
    fn entry_attributes(&self, launch: &Launch) -> Vec<(&'static str, String)> {
        let mut attributes = vec![
            ("nvvm.kernel", "unit".to_owned()),
            ("nvvm.maxntid", format!("array<i32: {}, 1, 1>", launch.threads)),
        ];
        // Without both bounds, ptxas does not know the registers at entry and drops `setmaxnreg`.
        attributes.extend(launch.persistent.then(|| ("nvvm.minctasm", "1 : i32".to_owned())));
        let cluster = format!("array<i32: {}, 1, 1>", launch.cluster);
        attributes.extend((launch.cluster > 1).then_some(("nvvm.cluster_dim", cluster)));
        attributes
    }

    fn thread_index(&self) -> Ssa<'c> {
        self.special_register("tid.x")
    }

    fn block_index(&self) -> Ssa<'c> {
        self.special_register("ctaid.x")
    }

    fn block_count(&self) -> Option<Ssa<'c>> {
        Some(self.special_register("nctaid.x"))
    }

    fn uniform(&self, word: Ssa<'c>) -> Ssa<'c> {
        self.shuffle("idx", word, 0)
    }

    fn shuffle_xor(&self, word: Ssa<'c>, mask: usize) -> Ssa<'c> {
        self.shuffle("bfly", word, mask)
    }

    fn sync_consumers(&self, threads: usize) {
        let operands = [self.b.i32(CONSUMER_BARRIER), self.b.i32(threads)];
        self.b.op("nvvm.barrier").operands(&operands).segments(&[1, 1, 0]).emit();
    }
}

impl<'c> Roles<'c> for Nvidia<'c> {
    fn tensor_map_attributes(&self) -> &'static str {
        "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant}"
    }

    fn elect(&self) -> Ssa<'c> {
        self.b.op("nvvm.elect.sync").result(self.b.int_ty(1))
    }

    fn sync_warp(&self) {
        self.b.op("nvvm.bar.warp.sync").operands(&[self.all_lanes()]).emit();
    }

    fn trade_registers(&self, is_producer: bool, consumer_warps: usize, consumer_registers: usize) {
        let warps = consumer_warps + GROUP_WARPS;
        let at_entry = equal_share_of_registers(warps);
        if at_entry >= consumer_registers {
            return;
        }
        let left = (at_entry * warps - consumer_registers * consumer_warps) / GROUP_WARPS / 8 * 8;
        let (action, count) =
            if is_producer { ("decrease", left) } else { ("increase", consumer_registers) };
        let op = self
            .b
            .op("nvvm.setmaxregister")
            .attribute("action", &format!("#nvvm<action {action}>"));
        op.attribute("regCount", &format!("{count} : i32")).emit();
    }
}

/// As in `{$4, $5}`.
fn register_list(first: usize, count: usize) -> String {
    let registers: Vec<_> = (first..first + count).map(|index| format!("${index}")).collect();
    format!("{{{}}}", registers.join(", "))
}

/// The constraints of `count` outputs of class `class`, and of inputs in the same registers.
fn tied_constraints(class: char, count: usize) -> String {
    let outputs = (0..count).map(|_| format!("={class}"));
    outputs.chain((0..count).map(|index| index.to_string())).collect::<Vec<_>>().join(",")
}
