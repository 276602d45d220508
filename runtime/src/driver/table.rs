//! Tables of functions that are looked up in a driver, which may be too old to have some of them.

use crate::Error;

/// What a function of a driver returns. Zero is success.
pub(crate) type Status = u32;

/// How one driver names its functions and tells of failures.
pub(crate) struct Dialect {
    /// Which of a function's names it goes by.
    pub column: usize,
    /// The oldest release that has every function.
    pub release: &'static str,
    /// What a status means.
    pub explain: fn(Status) -> String,
    /// Called after each failure, whether or not that becomes an error.
    pub after_failure: fn(),
}

/// A call that did not succeed. Some are expected, so this is cheaper to make than an [`Error`].
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    call: &'static str,
    /// `None` if the driver lacks the function.
    pub status: Option<Status>,
    dialect: &'static Dialect,
}

impl Dialect {
    /// Its own of a function's names. A function that only one driver has needs only one.
    pub(crate) fn choose(&self, names: &[&'static str]) -> &'static str {
        names.get(self.column).unwrap_or(&names[0])
    }

    #[cold]
    pub(crate) fn failure(&'static self, call: &'static str, status: Option<Status>) -> Failure {
        (self.after_failure)();
        Failure { call, status, dialect: self }
    }
}

impl From<Failure> for Error {
    fn from(Failure { call, status, dialect }: Failure) -> Self {
        let lacking =
            || format!("the installed driver lacks it; Zellige needs {} or later", dialect.release);
        Self::Driver { call, message: status.map_or_else(lacking, dialect.explain) }
    }
}

/// Declares a table. Each function becomes a method that is as unsafe as the function itself.
macro_rules! table {
    (
        $(#[$documentation:meta])*
        $visibility:vis struct $table:ident;
        $(fn $function:ident($($parameter:ident: $type:ty),*) = $($name:ident)|+;)*
    ) => {
        $(#[$documentation])*
        $visibility struct $table {
            dialect: &'static $crate::driver::Dialect,
            $($function: Option<unsafe extern "C" fn($($type),*) -> $crate::driver::Status>,)*
        }

        impl $table {
            /// # Safety
            ///
            /// `library` is the driver that speaks `dialect`.
            $visibility unsafe fn find(
                library: &'static libloading::Library,
                dialect: &'static $crate::driver::Dialect,
            ) -> Self {
                Self {
                    dialect,
                    $($function: {
                        let name = dialect.choose(&[$(stringify!($name)),+]);
                        // SAFETY: that driver's function of this name has this type.
                        unsafe { library.get(name) }.ok().map(|function| *function)
                    },)*
                }
            }

            $(
                #[inline]
                #[allow(clippy::too_many_arguments)]
                $visibility unsafe fn $function(
                    &self,
                    $($parameter: $type),*
                ) -> Result<(), $crate::driver::Failure> {
                    // SAFETY: the caller keeps to the function's rules.
                    match self.$function.map(|function| unsafe { function($($parameter),*) }) {
                        Some(0) => Ok(()),
                        status => {
                            let name = self.dialect.choose(&[$(stringify!($name)),+]);
                            Err(self.dialect.failure(name, status))
                        }
                    }
                }
            )*

            /// Each function's name in `dialect`, and its parameters.
            #[cfg(test)]
            $visibility fn declarations(
                dialect: &$crate::driver::Dialect,
            ) -> Vec<(&'static str, Vec<$crate::driver::Widths>)> {
                vec![$((
                    dialect.choose(&[$(stringify!($name)),+]),
                    vec![$(<$type as $crate::driver::Parameter>::WIDTHS),*],
                )),*]
            }
        }
    };
}

pub(crate) use table;
