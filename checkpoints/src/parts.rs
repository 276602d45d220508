//! Sorting the tensors of a checkpoint into weights, each with its scales.
//!
//! Nothing is judged here, so that a weight that will be refused keeps no other from loading.

use std::collections::BTreeMap;

use safetensors::Dtype;

use crate::dtypes;
use crate::names::{CodesName, FACTOR, Packing, SCALE};
use crate::records::Record;
use crate::shard::Entry;
use crate::{Fault, Result};

/// The tensors that make one weight.
#[derive(Debug)]
pub struct Parts {
    /// The codes, or the values themselves.
    pub main: Entry,
    pub packing: Packing,
    /// More than one is ambiguous.
    pub scales: Vec<Entry>,
    pub factor: Option<Entry>,
    pub divisor: Option<Entry>,
    pub zero_point: Option<Entry>,
    /// What the file says of it, if Zellige wrote the file.
    pub record: Option<Record>,
}

type Entries = BTreeMap<String, Entry>;

/// Each weight by its name. Every entry becomes part of exactly one.
pub fn gather(
    mut entries: Entries,
    records: BTreeMap<String, Record>,
) -> Result<BTreeMap<String, Parts>> {
    let mut weights = Vec::new();
    for (name, record) in records {
        let parts = Parts::take_recorded(&mut entries, &name, record)?;
        weights.push((name, parts));
    }
    for name in entries.keys().cloned().collect::<Vec<_>>() {
        weights.extend(Parts::take_scaled(&mut entries, &name));
    }
    weights.extend(entries.into_iter().map(|(name, main)| (name, Parts::alone(main))));

    let mut by_name = BTreeMap::<_, Parts>::new();
    for (name, parts) in weights {
        if let Some(twin) = by_name.get(&name) {
            let reason =
                format!("is stored as both `{}` and `{}`", twin.main.name, parts.main.name);
            return Err(Fault::Ambiguous.in_tensor(&name, reason));
        }
        by_name.insert(name, parts);
    }
    Ok(by_name)
}

impl Parts {
    fn alone(main: Entry) -> Self {
        let (factor, divisor, zero_point, record) = (None, None, None, None);
        Self {
            main,
            packing: Packing::Unsaid,
            scales: Vec::new(),
            factor,
            divisor,
            zero_point,
            record,
        }
    }

    fn take_recorded(entries: &mut Entries, name: &str, record: Record) -> Result<Self> {
        let missing = || Fault::Missing.in_tensor(name, "is in the metadata, but not in the file");
        let main = entries.remove(name).ok_or_else(missing)?;
        let mut take = |suffix| entries.remove(&format!("{name}{suffix}"));
        let scales = Vec::from_iter(take(SCALE));
        let factor = record.has_factor().then(|| take(FACTOR)).flatten();
        Ok(Self { scales, factor, record: Some(record), ..Self::alone(main) })
    }

    /// Takes the tensor `name` and its companions, if it has scales.
    fn take_scaled(entries: &mut Entries, name: &str) -> Option<(String, Self)> {
        let main = entries.get(name)?;
        let (verbatim, conventional) = (CodesName::verbatim(name), CodesName::new(name));
        let (codes, scales) = if dtypes::is_wide_float(main.dtype) || main.dtype == Dtype::BOOL {
            // These are no codes, but beside such scales they may not be the values either.
            (verbatim, if main.shape.len() >= 2 { verbatim.own_scales().into() } else { vec![] })
        } else if verbatim.own_scales().iter().any(|scales| entries.contains_key(scales)) {
            (verbatim, verbatim.scales())
        } else {
            (conventional, conventional.scales())
        };
        let scales: Vec<_> = scales.iter().filter_map(|name| entries.remove(name)).collect();
        if scales.is_empty() {
            return None;
        }
        let parts = Self {
            main: entries.remove(name)?,
            packing: codes.packing,
            scales,
            factor: entries.remove(&codes.factor()),
            divisor: entries.remove(&codes.divisor()),
            zero_point: entries.remove(&codes.zero_point()),
            record: None,
        };
        Some((codes.weight.to_owned(), parts))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let others = [&self.factor, &self.divisor, &self.zero_point].into_iter().flatten();
        std::iter::once(&self.main).chain(&self.scales).chain(others)
    }

    /// Whether another tool quantized it, so that a configuration may describe it.
    pub fn is_foreign(&self) -> bool {
        self.record.is_none() && !self.scales.is_empty()
    }
}
