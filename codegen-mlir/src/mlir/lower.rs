//! An MLIR context, and the pipeline from a `gpu.module` to its target's assembly.

use std::cell::RefCell;
use std::rc::Rc;

use melior::Context;
use melior::diagnostic::DiagnosticSeverity;
use melior::dialect::DialectRegistry;
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Module};
use melior::pass::PassManager;
use melior::utility;
use zellige_dsl::ir::{Kernel, KernelError, Position};

const COMMON_DIALECTS: [&str; 4] = ["arith", "gpu", "llvm", "scf"];

/// Something that MLIR refused. The verifier accepted the kernel, so the fault is the compiler's.
#[derive(Debug)]
pub struct Failure {
    pub position: Option<Position>,
    pub message: String,
}

impl Failure {
    pub fn into_error(self, kernel: &Kernel) -> KernelError {
        let message = format!("internal compiler error: {}", self.message);
        kernel.error(self.position.unwrap_or(kernel.position), message)
    }
}

/// The context of one compilation. Each has its own, so threads compile side by side.
pub struct Session {
    context: Context,
    errors: Rc<RefCell<Vec<String>>>,
}

impl Session {
    /// Loads the common dialects and those of the target.
    pub fn new(target_dialects: &[&str]) -> Self {
        let registry = DialectRegistry::new();
        utility::register_all_dialects(&registry);
        utility::register_all_passes();
        let context = Context::new_with_registry(&registry, false);
        utility::register_all_llvm_translations(&context);
        for dialect in COMMON_DIALECTS.iter().chain(target_dialects) {
            context.get_or_load_dialect(dialect);
        }
        let errors = Rc::<RefCell<Vec<String>>>::default();
        let sink = Rc::clone(&errors);
        context.attach_diagnostic_handler(move |diagnostic| {
            if matches!(diagnostic.severity(), DiagnosticSeverity::Error) {
                sink.borrow_mut().push(format!("{diagnostic} at {}", diagnostic.location()));
            }
            true
        });
        Self { context, errors }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    fn failure(&self, what: &str) -> Failure {
        let errors = self.errors.take();
        let message = errors.first().map_or(what.to_owned(), |error| format!("{what}: {error}"));
        Failure { position: None, message }
    }

    pub fn parse(&self, text: &str) -> Result<Module<'_>, Failure> {
        Module::parse(&self.context, text)
            .ok_or_else(|| self.failure("MLIR cannot parse the module"))
    }

    /// Passes assume valid input, so this comes first.
    pub fn verify(&self, module: &Module<'_>) -> Result<(), Failure> {
        if module.as_operation().verify() {
            Ok(())
        } else {
            Err(self.failure("the MLIR is invalid"))
        }
    }

    fn run(&self, module: &mut Module<'_>, passes: &[&str]) -> Result<(), Failure> {
        let pipeline = format!("builtin.module({})", passes.join(","));
        let manager = PassManager::new(&self.context);
        utility::parse_pass_pipeline(manager.as_operation_pass_manager(), &pipeline)
            .map_err(|error| self.failure(&error.to_string()))?;
        manager.enable_verifier(false);
        manager.run(module).map_err(|_| self.failure("MLIR cannot lower the module"))
    }

    /// `module` with only those operations that translate to LLVM's.
    pub fn lower<'m>(
        &self,
        mut module: Module<'m>,
        target_passes: &[&str],
    ) -> Result<Module<'m>, Failure> {
        let last = ["convert-arith-to-llvm", "convert-cf-to-llvm", "reconcile-unrealized-casts"];
        self.run(&mut module, &[&["convert-scf-to-cf"], target_passes, &last].concat())?;
        Ok(module)
    }

    /// The assembly of the one `gpu.module` in `module`.
    pub fn assemble(&self, module: Module<'_>, target_passes: &[&str]) -> Result<String, Failure> {
        let mut module = self.lower(module, target_passes)?;
        self.run(&mut module, &["gpu-module-to-binary{format=isa}"])?;

        // The C interface gives an object's assembly only as part of its printed form.
        let objects =
            module.body().first_operation().and_then(|binary| binary.attribute("objects").ok());
        let printed = objects.map(|objects| objects.to_string()).unwrap_or_default();
        let literal = printed.split_once("assembly = ").and_then(|(_, rest)| rest.rsplit_once('>'));
        let text =
            literal.and_then(|(literal, _)| melior::ir::Attribute::parse(&self.context, literal));
        let text =
            text.and_then(|text| melior::ir::attribute::StringAttribute::try_from(text).ok());
        text.map(|text| text.value().to_owned())
            .ok_or_else(|| self.failure("MLIR gave no assembly"))
    }
}
