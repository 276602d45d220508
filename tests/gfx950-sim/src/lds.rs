//! A workgroup's LDS, and the detection of races on it.
//!
//! An access is ordered before those of another wave once its own wave has waited for it and then
//! passed a barrier. Within a wave, `ds_*` instructions are in order, and so are direct loads, but
//! a direct load comes before a `ds_*` instruction only once it has been waited for.
//!
//! Each dword remembers its last write and its last two readers, so the verdict does not depend on
//! the order in which the waves happened to run.

use crate::error::{Fault, Outcome};
use crate::memory::{Bytes, low_bytes};
use crate::value::{Chunks, Lanes, lanes_of};
use crate::wave::{Queue, Ticket, Wave};

/// The most waves of a workgroup.
pub const WAVES: usize = 16;

/// For each wave, and each of its two queues that reach LDS, the last ticket that lies in the past.
type Horizon = [u32; 2 * WAVES];

pub struct Lds {
    bytes: Bytes,
    history: Vec<History>,
    /// What the waves had waited for at the last barrier.
    published: Horizon,
}

#[derive(Clone, Copy, Default)]
struct History {
    write: Access,
    read: Access,
    /// The last read by a wave other than that of `read`.
    other_read: Access,
}

#[derive(Clone, Copy, Default)]
#[repr(align(8))]
struct Access {
    ticket: u32,
    /// The wave and queue, as an index into a [`Horizon`].
    stream: u8,
    /// The mask of the dword's bytes.
    bytes: u8,
}

fn stream(wave: u8, queue: Queue) -> usize {
    2 * usize::from(wave) + usize::from(queue == Queue::Vector)
}

impl Access {
    fn new(wave: &Wave, ticket: Ticket) -> Self {
        Self { ticket: ticket.number, stream: stream(wave.id, ticket.queue) as u8, bytes: 0 }
    }

    fn races(self, bytes: u8, horizon: &Horizon) -> bool {
        self.ticket > horizon[usize::from(self.stream) % horizon.len()] && self.bytes & bytes != 0
    }

    #[inline(always)]
    fn precedes(self, bytes: u8, horizon: &Horizon, address: usize, kind: &'static str) -> Outcome {
        if self.races(bytes, horizon) { Err(self.race(address, kind)) } else { Ok(()) }
    }

    #[cold]
    fn race(self, address: usize, kind: &'static str) -> Fault {
        let earlier = if self.stream % 2 == 1 { "direct load" } else { kind };
        Fault::Race { address, earlier, wave: self.stream / 2 }
    }

    /// Becomes `later` on `bytes`. What the same stream did to other bytes still counts.
    fn succeed(&mut self, later: Self, bytes: u8, published: &Horizon) {
        let is_open = self.stream == later.stream && bytes != 0xf && self.races(!bytes, published);
        *self = Self { bytes: if is_open { bytes | self.bytes } else { bytes }, ..later };
    }
}

impl Lds {
    pub fn new(size: usize) -> Self {
        let history = vec![History::default(); size.div_ceil(4)];
        Self { bytes: Bytes::undefined(size), history, published: [0; _] }
    }

    /// Notes that `wave` passes a barrier.
    pub fn publish(&mut self, wave: &Wave) {
        for queue in [Queue::Lds, Queue::Vector] {
            self.published[stream(wave.id, queue)] = wave.retired(queue);
        }
    }

    /// Reads `size` bytes for each active lane.
    pub fn read(
        &mut self,
        wave: &Wave,
        ticket: Ticket,
        addresses: &Lanes,
        size: usize,
        chunks: &mut Chunks,
    ) -> Outcome {
        let (access, horizon) = (Access::new(wave, ticket), self.horizon(wave, ticket));
        let mut previous = None;
        for lane in lanes_of(wave.exec()) {
            let address = self.check_bounds(addresses[lane], size)?;
            chunks[lane] = self.bytes.read(address, size);
            if previous.replace(address) == Some(address) {
                continue;
            }
            each_dword(&mut self.history, address, size, |history, bytes| {
                history.write.precedes(bytes, &horizon, address, "write")?;
                if history.read.stream != access.stream {
                    history.other_read = history.read;
                }
                history.read.succeed(access, bytes, &self.published);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Writes `size` bytes for each active lane.
    pub fn write(
        &mut self,
        wave: &Wave,
        ticket: Ticket,
        addresses: &Lanes,
        size: usize,
        chunks: &Chunks,
    ) -> Outcome {
        let (access, horizon) = (Access::new(wave, ticket), self.horizon(wave, ticket));
        for lane in lanes_of(wave.exec()) {
            let address = self.check_bounds(addresses[lane], size)?;
            // Waves that hold copies of a value may all write it.
            let is_repeated = || {
                let (old, new) = (self.bytes.read(address, size), chunks[lane]);
                (old.bits ^ new.bits) & !(old.undefined & new.undefined) & low_bytes(size) == 0
            };
            each_dword(&mut self.history, address, size, |history, bytes| {
                history.read.precedes(bytes, &horizon, address, "read")?;
                history.other_read.precedes(bytes, &horizon, address, "read")?;
                if history.write.races(bytes, &horizon) && !is_repeated() {
                    return Err(history.write.race(address, "write"));
                }
                history.write.succeed(access, bytes, &self.published);
                Ok(())
            })?;
            self.bytes.write(address, size, chunks[lane]);
        }
        Ok(())
    }

    /// What is ordered before the instruction of `wave` that has `ticket`.
    fn horizon(&self, wave: &Wave, ticket: Ticket) -> Horizon {
        let mut horizon = self.published;
        horizon[stream(wave.id, Queue::Vector)] = wave.retired(Queue::Vector);
        horizon[stream(wave.id, Queue::Lds)] = u32::MAX;
        horizon[stream(wave.id, ticket.queue)] = u32::MAX;
        horizon
    }

    fn check_bounds(&self, address: u32, size: usize) -> Outcome<usize> {
        if address as usize + size > self.bytes.len() {
            return Err(Fault::OutOfBounds { space: "LDS", address: address.into(), size });
        }
        Ok(address as usize)
    }
}

/// Calls `visit` with the history of each dword that an access touches, and the mask of its bytes.
#[inline(always)]
fn each_dword(
    history: &mut [History],
    address: usize,
    size: usize,
    mut visit: impl FnMut(&mut History, u8) -> Outcome,
) -> Outcome {
    let touched = &mut history[address / 4..(address + size).div_ceil(4)];
    if (address | size).is_multiple_of(4) {
        return touched.iter_mut().try_for_each(|history| visit(history, 0xf));
    }
    let bytes = ((1_u32 << size) - 1) << (address % 4);
    let mut dwords = touched.iter_mut().enumerate();
    dwords.try_for_each(|(dword, history)| visit(history, (bytes >> (4 * dword)) as u8 & 0xf))
}
