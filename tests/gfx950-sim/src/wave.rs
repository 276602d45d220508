//! The state of one wave: its registers, and the loads that they still await.
//!
//! A load takes effect at once, but leaves a [`Ticket`] on its registers. Using one of them before
//! an `s_waitcnt` has retired that ticket is a fault.

use crate::descriptor::Descriptor;
use crate::error::{Fault, Outcome};
use crate::memory::Bytes;
use crate::value::{LANES, Tracked, Vector, Word};

// The special scalar registers. The first three have the numbers of their encoding.
pub const VCC: usize = 106;
pub const M0: usize = 124;
pub const EXEC: usize = 126;
pub const SCC: usize = 128;
const SCALARS: usize = SCC + 1;

/// The memory instructions that are counted together.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Queue {
    /// Global, buffer and scratch accesses: `vmcnt`, in order.
    #[default]
    Vector,
    /// `ds_*`: `lgkmcnt`, in order.
    Lds,
    /// `s_load_*`: also `lgkmcnt`, in any order.
    Scalar,
}

/// An instruction's place in its queue, from 1.
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    pub queue: Queue,
    pub number: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    AtBarrier,
    Ended,
}

pub struct Wave {
    /// Its place in the workgroup.
    pub id: u8,
    /// The index of the next instruction.
    pub next: usize,
    pub state: State,
    /// The private memory of each lane in turn.
    pub scratch: Bytes,
    /// The VGPRs, then the AGPRs.
    vectors: Vec<Vector>,
    vector_loads: Vec<Ticket>,
    first_agpr: usize,
    scalars: [Word; SCALARS],
    scalar_loads: [Ticket; SCALARS],
    issued: [u32; 3],
    retired: [u32; 3],
}

impl Wave {
    /// A wave at the first instruction, with every register undefined.
    pub fn new(id: u8, descriptor: &Descriptor) -> Self {
        Self {
            id,
            next: 0,
            state: State::Running,
            scratch: Bytes::undefined(descriptor.scratch_bytes * LANES),
            vectors: vec![Vector::UNDEFINED; descriptor.vector_registers],
            vector_loads: vec![Ticket::default(); descriptor.vector_registers],
            first_agpr: descriptor.first_agpr,
            scalars: [Word::UNDEFINED; SCALARS],
            scalar_loads: [Ticket::default(); SCALARS],
            issued: [0; 3],
            retired: [0; 3],
        }
    }

    /// The active lanes.
    pub fn exec(&self) -> u64 {
        u64::from(self.scalars[EXEC].bits) | u64::from(self.scalars[EXEC + 1].bits) << 32
    }

    pub fn scalar(&self, register: usize) -> Outcome<Word> {
        if self.is_pending(self.scalar_loads[register]) {
            return Err(not_awaited('s', register));
        }
        Ok(self.scalars[register])
    }

    pub fn pair(&self, first: usize) -> Outcome<Tracked<u64>> {
        let join = |low, high| u64::from(low) | u64::from(high) << 32;
        Ok(self.scalar(first)?.zip(self.scalar(first + 1)?, join))
    }

    pub fn set_scalar(&mut self, register: usize, word: Word) -> Outcome {
        self.scalar(register)?;
        if register & !1 == EXEC {
            word.defined("EXEC")?;
        }
        self.scalars[register] = word;
        Ok(())
    }

    pub fn set_pair(&mut self, first: usize, pair: Tracked<u64>) -> Outcome {
        self.set_scalar(first, pair.map(|bits| bits as u32))?;
        self.set_scalar(first + 1, pair.map(|bits| (bits >> 32) as u32))
    }

    pub fn load_scalar(&mut self, register: usize, word: Word, ticket: Ticket) -> Outcome {
        self.set_scalar(register, word)?;
        self.scalar_loads[register] = ticket;
        Ok(())
    }

    pub fn vector(&self, register: usize) -> Outcome<&Vector> {
        if self.is_pending(self.vector_loads[register]) {
            return Err(match register.checked_sub(self.first_agpr) {
                Some(agpr) => not_awaited('a', agpr),
                None => not_awaited('v', register),
            });
        }
        Ok(&self.vectors[register])
    }

    pub fn vector_mut(&mut self, register: usize) -> Outcome<&mut Vector> {
        self.vector(register)?;
        Ok(&mut self.vectors[register])
    }

    /// A register for a load to write, which then awaits `ticket`.
    pub fn load_vector(&mut self, register: usize, ticket: Ticket) -> Outcome<&mut Vector> {
        // Two loads of one queue arrive in order.
        if self.vector_loads[register].queue != ticket.queue {
            self.vector(register)?;
        }
        self.vector_loads[register] = ticket;
        Ok(&mut self.vectors[register])
    }

    /// Counts a memory instruction.
    pub fn issue(&mut self, queue: Queue) -> Ticket {
        self.issued[queue as usize] += 1;
        Ticket { queue, number: self.issued[queue as usize] }
    }

    /// Retires all but the last `outstanding` instructions of a queue.
    pub fn wait(&mut self, queue: Queue, outstanding: u32) {
        let done = self.issued[queue as usize].saturating_sub(outstanding);
        self.retired[queue as usize] = done.max(self.retired(queue));
    }

    /// The number of the last ticket that is known to be done.
    pub fn retired(&self, queue: Queue) -> u32 {
        self.retired[queue as usize]
    }

    fn is_pending(&self, ticket: Ticket) -> bool {
        ticket.number > self.retired(ticket.queue)
    }
}

#[cold]
fn not_awaited(file: char, register: usize) -> Fault {
    Fault::NotAwaited(format!("{file}{register}"))
}
