//! The language's half of a launch: it flattens the arguments and, when asked, traces the body.

use std::any::TypeId;
use std::panic::Location;

use super::arg::{Arg, Recorder};
use crate::host::Arguments;
use crate::ir::{Kernel, KernelError, Position};
use crate::trace;

/// One call of a kernel's launcher.
pub struct Launch<'a> {
    name: &'static str,
    position: Position,
    /// Stands for the kernel with its generic arguments.
    pub id: TypeId,
    /// The arguments so far.
    pub arguments: Arguments<'a>,
}

impl<'a> Launch<'a> {
    /// `marker` is a closure written in the launcher. Its type differs for each instantiation,
    /// whereas a `static` there would be shared by all.
    #[track_caller]
    pub fn new<Marker: 'static>(name: &'static str, _marker: Marker) -> Result<Self, KernelError> {
        let (position, id) = (Location::caller(), TypeId::of::<Marker>());
        if trace::is_active() {
            let message =
                format!("a kernel cannot launch `{name}`; make that a #[traced] function");
            trace::fail(&message);
            return Err(KernelError { kernel: name.to_owned(), position, message });
        }
        Ok(Self { name, position, id, arguments: Arguments::default() })
    }

    /// Adds the next argument.
    #[track_caller]
    pub fn push(
        &mut self,
        name: &'static str,
        mutable: bool,
        argument: &'a impl Arg,
    ) -> Result<(), KernelError> {
        let position = Location::caller();
        let mut recorder = Recorder { arguments: &mut self.arguments, name, mutable };
        argument.flatten(&mut recorder).map_err(|error| KernelError {
            kernel: self.name.to_owned(),
            position,
            message: format!("argument `{name}`: {error}"),
        })
    }

    /// Records `body`, which makes the twin of each argument in turn and runs the kernel on them.
    pub fn trace(&self, body: &dyn Fn()) -> Result<Kernel, KernelError> {
        trace::run(self.name, self.position, body)
    }
}
