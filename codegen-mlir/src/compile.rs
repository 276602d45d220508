//! The compiler's entry points.

use zellige_dsl::ir::{Kernel, KernelError};

use crate::emit::emit;
use crate::mlir::{Failure, Session, amdgpu};
use crate::passes::Decisions;
use crate::{Compiled, Options, Plan, Target, report};

/// Compiles `kernel` to the target's assembly, and for AMD's on to a linked code object.
pub fn compile(kernel: &Kernel, target: Target, options: Options) -> Result<Compiled, KernelError> {
    let decisions = Decisions::make(kernel, target, options)?;
    let (dialect, symbol) = (target.dialect(), symbol(&kernel.name));
    let session = Session::new(&[dialect.name]);
    let (module, launch) =
        emit(&session, &decisions, &symbol).map_err(|failure| failure.into_error(kernel))?;
    let internal = |failure: Failure| failure.into_error(kernel);
    let (assembly, object) = if target.is_amd() {
        let module = session.lower(module, dialect.passes).map_err(internal)?;
        let unlinked = amdgpu::generate(&module, target.name()).map_err(internal)?;
        let listing = amdgpu::listing(&unlinked, target.name(), &symbol).map_err(internal)?;
        let linked = amdgpu::link(&unlinked);
        (listing, linked.map_err(|error| kernel.error(kernel.position, error.to_string()))?)
    } else {
        (session.assemble(module, dialect.passes).map_err(internal)?, Vec::new())
    };
    Ok(Compiled { symbol, assembly, object, launch, plan: report::plan(&decisions) })
}

/// The plan that [`compile`] gives, without starting MLIR.
pub fn plan(kernel: &Kernel, target: Target, options: Options) -> Result<Plan, KernelError> {
    Decisions::make(kernel, target, options).map(|decisions| report::plan(&decisions))
}

/// Tells this compiler from any whose code may differ: by its sources, the IR's, and LLVM's version.
pub fn build_id() -> String {
    // SAFETY: this is the declaration in `llvm-c/Core.h`. It only writes the three numbers.
    unsafe extern "C" {
        safe fn LLVMGetVersion(major: &mut u32, minor: &mut u32, patch: &mut u32);
    }
    let [mut major, mut minor, mut patch] = [0; 3];
    LLVMGetVersion(&mut major, &mut minor, &mut patch);
    format!("{} {} {major}.{minor}.{patch}", env!("SOURCE_HASH"), zellige_dsl::SOURCE_HASH)
}

/// The MLIR that [`compile`] lowers, as text.
pub fn mlir(kernel: &Kernel, target: Target, options: Options) -> Result<String, KernelError> {
    let decisions = Decisions::make(kernel, target, options)?;
    let session = Session::new(&[target.dialect().name]);
    let emitted = emit(&session, &decisions, &symbol(&kernel.name));
    emitted
        .map(|(module, _)| module.as_operation().to_string())
        .map_err(|failure| failure.into_error(kernel))
}

/// The IR after the last pass, as text: each role's program, with the placement of each tile.
pub fn schedule(kernel: &Kernel, target: Target, options: Options) -> Result<String, KernelError> {
    Decisions::make(kernel, target, options).map(|decisions| report::schedule(&decisions))
}

/// A name that any assembler takes, and that none reserves. Rust's may hold any letter.
fn symbol(name: &str) -> String {
    let safe = name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' });
    "zellige_".chars().chain(safe).collect()
}

#[cfg(test)]
mod tests {
    use std::panic::Location;

    use zellige_dsl::ir::{BinaryOp, Op, Type};
    use zellige_dsl::number::DType;

    use super::*;
    use crate::mlir::Builder;

    #[test]
    fn ill_typed_ir_is_refused_with_its_line() {
        let mut kernel = Kernel::new("mixed", Location::caller());
        let (body, position) = (kernel.body, Location::caller());
        let [x, y] = [DType::F32, DType::I32].map(|dtype| {
            kernel.append_value(body, Op::Const(0), Type::scalar(dtype), kernel.position)
        });
        kernel.append_value(
            body,
            Op::Binary(BinaryOp::Add, x, y),
            Type::scalar(DType::F32),
            position,
        );
        let error = compile(&kernel, Target::Sm90a, Options::default()).unwrap_err();
        assert_eq!(error, kernel.error(position, "expected f32, found i32"));
    }

    #[test]
    fn a_dialect_that_is_not_loaded_is_an_error_with_its_line() {
        let (kernel, position) = (Kernel::new("stray", Location::caller()), Location::caller());
        let session = Session::new(&[]);
        let (builder, _body) = Builder::new(session.context(), kernel.position);
        builder.set_position(position);
        builder.op("rocdl.s.barrier").emit();
        let error = builder.take_failure().unwrap().into_error(&kernel);
        assert_eq!((error.kernel.as_str(), error.position), ("stray", position));
        assert!(error.message.contains("`rocdl.s.barrier`"), "{error}");
    }

    #[test]
    fn any_name_gives_a_plain_symbol() {
        let kernel = Kernel::new("größe\" {x}", Location::caller());
        let compiled = compile(&kernel, Target::Sm90a, Options::default()).unwrap();
        assert!(compiled.assembly.contains(".entry zellige_gr__e___x_("), "{}", compiled.assembly);
    }
}
