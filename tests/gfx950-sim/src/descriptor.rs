//! The kernel descriptor: the 64 bytes that tell the hardware how to start a wave.
//!
//! LLVM's "User Guide for AMDGPU Backend" gives the fields.

use std::ops::Range;

pub struct Descriptor {
    pub lds_bytes: usize,
    /// The private memory of one lane.
    pub scratch_bytes: usize,
    pub argument_bytes: usize,
    /// The distance from the descriptor to the first instruction.
    pub entry_offset: i64,
    /// The VGPRs and AGPRs together.
    pub vector_registers: usize,
    pub first_agpr: usize,
    /// The SGPR pair that gets the address of the arguments.
    pub argument_pointer: Option<usize>,
    /// The dwords of the arguments that are loaded before the wave starts.
    pub preloaded: Range<usize>,
    pub first_preloaded_register: usize,
    /// The SGPR that gets the workgroup's place along each axis.
    pub group_ids: [Option<usize>; 3],
    /// Along how many axes `v0` gets the thread's place.
    pub thread_id_axes: usize,
    /// Whether floats round to nearest and keep subnormals, and IEEE and DX10 clamp modes are on.
    pub has_default_float_mode: bool,
}

impl Descriptor {
    pub fn parse(bytes: &[u8; 64]) -> Self {
        let dword = |offset: usize| u32::from_le_bytes(bytes.as_chunks().0[offset / 4]) as usize;
        let field = |offset, low: u32, width: u32| dword(offset) >> low & ((1 << width) - 1);
        let (rsrc3, rsrc1, rsrc2, properties) = (44, 48, 52, 56);

        // The sizes of the private segment buffer, the pointers to the dispatch packet, the queue
        // and the arguments, the dispatch id, flat scratch, and the private segment's size.
        let sizes = [4, 2, 2, 2, 2, 2, 1];
        let user_registers = |count: u32| {
            (0..count).map(|bit| field(properties, bit, 1) * sizes[bit as usize]).sum()
        };
        let group_id = |axis: u32| {
            let earlier = field(rsrc2, 7, axis).count_ones() as usize;
            (field(rsrc2, 7 + axis, 1) == 1).then(|| field(rsrc2, 1, 5) + earlier)
        };
        let first_preloaded = field(properties, 23, 9);
        Self {
            lds_bytes: dword(0),
            scratch_bytes: dword(4),
            argument_bytes: dword(8),
            entry_offset: i64::from_le_bytes(bytes.as_chunks().0[2]),
            vector_registers: 8 * (field(rsrc1, 0, 6) + 1),
            first_agpr: 4 * (field(rsrc3, 0, 6) + 1),
            argument_pointer: (field(properties, 3, 1) == 1).then(|| user_registers(3)),
            preloaded: first_preloaded..first_preloaded + field(properties, 16, 7),
            first_preloaded_register: user_registers(7),
            group_ids: [0, 1, 2].map(group_id),
            thread_id_axes: field(rsrc2, 11, 2) + 1,
            has_default_float_mode: field(rsrc1, 12, 8) == 0xf0
                && [21, 23, 26].map(|bit| field(rsrc1, bit, 1)) == [1, 1, 0],
        }
    }
}
