//! A progress bar over the tensors of a checkpoint. It shows only on a terminal.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use zellige_checkpoints::Weight;

/// Calls `work` on each job in turn. It gets the bar, which it must suspend to print.
pub fn for_each<T>(
    jobs: &[(Weight, T)],
    mut work: impl FnMut(Weight, &T, &ProgressBar) -> Result<()>,
) -> Result<()> {
    let style =
        ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes}, {eta} left  {wide_msg}")?;
    let total = jobs.iter().map(|(weight, _)| weight.stored_bytes()).sum();
    let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
    for (weight, job) in jobs {
        bar.set_message(weight.name().to_owned());
        work(*weight, job, &bar)?;
        bar.inc(weight.stored_bytes());
    }
    Ok(())
}
