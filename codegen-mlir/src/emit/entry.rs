//! The entry point: its module, its parameters, and the split of its warps into roles.

use std::collections::HashMap;

use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Module, RegionLike};

use super::isa::{Isa, SHARED_MEMORY};
use super::{Emitter, dot};
use crate::mlir::{Builder, Failure, Session};
use crate::passes::Decisions;
use crate::passes::schedule::Program;
use crate::{Launch, Param};

/// The verified module whose one function is `symbol`, and how to launch that.
pub fn emit<'s>(
    session: &'s Session,
    decisions: &Decisions,
    symbol: &str,
) -> Result<(Module<'s>, Launch), Failure> {
    let target = decisions.target.dialect().target_attribute;
    let module = session.parse(&format!(
        "module attributes {{gpu.container_module}} {{ gpu.module @kernels [{target}] {{
           llvm.mlir.global external @{SHARED_MEMORY}()
             {{addr_space = 3 : i32, alignment = 1024 : i64}} : !llvm.array<0 x i8>
         }} }}"
    ))?;

    let (builder, body) = Builder::new(session.context(), decisions.kernel.position);
    let (b, isa) = (&builder, decisions.target.isa(&builder));
    let mut emitter = Emitter::new(b, &*isa, decisions);
    emitter.roles();
    b.op("llvm.return").emit();

    let launch = Launch {
        threads: (decisions.block_warps() * decisions.machine().lanes()) as u32,
        shared_bytes: decisions.allocation.bytes as u32,
        cluster: emitter.cluster() as u32,
        persistent: decisions.schedule.producer.is_some(),
        params: emitter.params.into_iter().map(|(param, _)| param).collect(),
    };
    let list = |item: &dyn Fn(&Param) -> &str| {
        launch.params.iter().map(item).collect::<Vec<_>>().join(", ")
    };
    let isa: &dyn Isa<'_> = &*isa;
    let attributes = list(&|p| match isa.engines() {
        Some(engines) if matches!(p, Param::TensorMap(_)) => engines.tensor_map_attributes(),
        _ => "{}",
    });
    let function =
        (b.op("llvm.func").string("sym_name", symbol).flag("gpu.kernel", true).region(body))
            .attribute("function_type", &format!("!llvm.func<void ({})>", list(&|p| param_type(p))))
            .attribute("arg_attrs", &format!("[{attributes}]"));
    let function = (isa.entry_attributes(&launch).iter())
        .fold(function, |function, (name, text)| function.attribute(name, text))
        .detached();

    let kernels = module.body().first_operation().and_then(|op| op.first_region()?.first_block());
    kernels.expect("the module was just parsed").append_operation(function);
    b.take_failure().map_or(Ok(()), Err)?;
    session.verify(&module)?;
    Ok((module, launch))
}

pub(super) fn param_type(param: &Param) -> &'static str {
    if matches!(param, Param::TensorMap(_)) { "!llvm.ptr" } else { "i64" }
}

impl<'c, 'a> Emitter<'c, 'a> {
    fn new(b: &'c Builder<'c>, isa: &'a dyn Isa<'c>, decisions: &'a Decisions) -> Self {
        let (kernel, lanes) = (&decisions.kernel, decisions.machine().lanes());
        let thread = isa.thread_index();
        Self {
            b,
            isa,
            decisions,
            kernel,
            program: &decisions.schedule.consumer,
            params: Vec::new(),
            zero: b.i64(0),
            lane: thread % lanes,
            warp: isa.uniform(thread / lanes),
            values: HashMap::new(),
            readers: HashMap::new(),
            next_step: b.variable(b.i64(0)),
            may_store: isa.block_index().equals(0),
            cursors: Vec::new(),
            dots: dot::InFlight::new(b, &decisions.instructions),
        }
    }

    fn roles(&mut self) {
        let (b, decisions) = (self.b, self.decisions);
        let Some(producer) = &decisions.schedule.producer else {
            return self.consume();
        };
        let consumers = decisions.layouts.team.warps;
        b.when(self.warp.equals(consumers), || {
            b.when(self.engines().elect(), || self.prefetch_tensor_maps())
        });
        b.when(self.isa.thread_index().equals(0), || self.init_rings());
        self.engines().publish_barriers(self.cluster() > 1);

        // ptxas trades registers only between the arms of one branch.
        b.branch(self.warp.below(consumers), |is_consumer| {
            self.engines().trade_registers(!is_consumer, consumers, decisions.consumer_registers());
            if is_consumer {
                self.consume();
            } else {
                b.when(self.warp.equals(consumers), || {
                    self.role(producer);
                    self.outlive_partner();
                });
            }
            Vec::new()
        });
    }

    fn consume(&mut self) {
        self.role(&self.decisions.schedule.consumer);
        // Shared memory ends with the block, and the last pieces may still be there.
        if !self.decisions.transfers.bulk_stores.is_empty() {
            self.engines().await_bulk_reads(0);
        }
    }

    fn role(&mut self, program: &'a Program) {
        self.program = program;
        self.values.clear();
        self.start_grids();
        self.start_rings();
        self.block(self.kernel.body);
    }
}
