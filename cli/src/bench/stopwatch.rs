//! Timing our own kernels, step for step as `peer.py` times the peers.

use std::cell::RefCell;

use anyhow::Result;
use zellige::prelude::*;

use super::race::Runner;
use crate::matrix::Matrix;

/// Several times the L2 cache of any GPU.
const FLUSH_BYTES: usize = 256 << 20;

/// A byte that makes NaN of every float.
pub const POISON: u8 = 0xff;

/// Times launches on one device, each with a cold L2 cache.
pub struct Stopwatch {
    device: Device,
    /// Overwriting this evicts everything else.
    flush: RefCell<Tensor<u8, 1>>,
}

impl Stopwatch {
    pub fn new(device: &Device) -> Result<Self> {
        let bytes = if device.target().is_some() { FLUSH_BYTES } else { 0 };
        Ok(Self { device: device.clone(), flush: device.zeros([bytes])?.into() })
    }

    pub fn flush_bytes(&self) -> usize {
        self.flush.borrow().shape()[0]
    }

    /// The runner of `launch`, which is to write an output of shape `out`.
    pub fn runner<L>(&self, out: [usize; 2], launch: L) -> Result<impl Runner>
    where
        L: Fn(&mut Tensor<bf16, 2>) -> zellige::Result<()>,
    {
        Ok(Ours { stopwatch: self, out: self.device.zeros(out)?, launch })
    }
}

struct Ours<'a, L> {
    stopwatch: &'a Stopwatch,
    out: Tensor<bf16, 2>,
    launch: L,
}

impl<L: Fn(&mut Tensor<bf16, 2>) -> zellige::Result<()>> Runner for Ours<'_, L> {
    fn result(&mut self) -> Result<Matrix> {
        self.out.fill_bytes(POISON)?;
        (self.launch)(&mut self.out)?;
        Matrix::download(&self.out)
    }

    fn time(&mut self, launches: usize) -> Result<Vec<f64>> {
        let Stopwatch { device, flush } = self.stopwatch;
        let mut timings = Vec::with_capacity(launches);
        for _ in 0..launches {
            flush.borrow_mut().fill_bytes(0)?;
            timings.push(device.queue_timed(|| (self.launch)(&mut self.out))?);
        }
        device.synchronize()?;
        timings.iter().map(|timing| Ok(timing.elapsed()?.as_secs_f64())).collect()
    }
}
