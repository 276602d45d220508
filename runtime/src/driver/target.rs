//! Which target a GPU's kernels are compiled for.

use zellige_codegen::Target;

use super::Card;
use crate::Gpu;

/// The newest target that `card` runs, unless the caller or `ZELLIGE_TARGET` has `asked` for another.
pub(super) fn choose(card: &Card, asked: Option<Target>) -> Result<Gpu, String> {
    let (chip, targets) = (&card.chip, card.targets.as_ref()?);
    let newest = *targets.last().ok_or_else(|| format!("Zellige has no back end for {chip}"))?;
    let check = |target: Target| {
        targets.contains(&target).then_some(target).ok_or_else(|| {
            let names = targets.iter().map(|target| target.name()).collect::<Vec<_>>().join(", ");
            format!("{chip} does not run {target}; it runs {names}")
        })
    };
    let target = match (asked, crate::variable(Gpu::TARGET_VARIABLE)) {
        (Some(target), _) => check(target)?,
        (None, Some(name)) => {
            let named = name.to_string_lossy().parse::<Target>().map_err(|error| error.to_string());
            named.and_then(check).map_err(|why| format!("{}: {why}", Gpu::TARGET_VARIABLE))?
        }
        (None, None) => newest,
    };
    let gpu = Gpu::from(target).with_multiprocessors(card.multiprocessors);
    Ok(gpu.with_shared_bytes(card.shared_bytes))
}
