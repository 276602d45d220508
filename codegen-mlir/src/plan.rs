//! The plan: what the compiler decided, by source line.

/// A report of the compiler's decisions. Its `Display` form is the report.
#[derive(Clone, Debug)]
pub struct Plan(String);

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
