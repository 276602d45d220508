//! Bank conflicts and loops.

use gfx950_sim::Direction::{Read, Write};

use crate::program::{assemble, run};

#[test]
fn bank_conflicts_are_reported_by_instruction() {
    let conflicts = |address: &str, access: &str| {
        let code = assemble(&format!("{address}; {access}"));
        let report = run(&code, "main", [3, 64], &mut []).unwrap();
        let [.., access, _] = code.kernels()[0].instructions() else { unreachable!() };
        let mut found = report.bank_conflicts.into_iter().map(|conflict| {
            assert_eq!((conflict.address, conflict.executions), (access.address(), 3));
            (conflict.direction, conflict.extra_cycles / 3)
        });
        found.next()
    };
    let stride = |bytes: u32| format!("v_mul_u32_u24 v2, {bytes}, v0");
    assert_eq!(conflicts(&stride(0), "ds_read_b32 v4, v2"), None);
    assert_eq!(conflicts(&stride(12), "ds_read_b32 v4, v2"), None);
    assert_eq!(conflicts(&stride(16), "ds_write_b32 v2, v0"), Some((Write, 2 * 3)));
    assert_eq!(conflicts(&stride(16), "ds_read_b128 v[4:7], v2"), None);
    assert_eq!(conflicts(&stride(64), "ds_read_b128 v[4:7], v2"), Some((Read, 4 * 3)));
    // Lanes 4 to 11 share a phase with lanes 16 to 19, and not with lanes 0 to 3.
    let moved = |lane: u32| {
        format!(
            "{}; v_mov_b32 v3, 1024; v_cmp_eq_u32 vcc, {lane}, v0; v_cndmask_b32 v2, v2, v3, vcc",
            stride(16)
        )
    };
    assert_eq!(conflicts(&moved(4), "ds_read_b128 v[4:7], v2"), Some((Read, 1)));
    assert_eq!(conflicts(&moved(16), "ds_read_b128 v[4:7], v2"), None);
}

#[test]
fn a_loop_has_its_blocks_wherever_they_lie() {
    let code = assemble(
        "outer: s_nop 0; inner: s_cbranch_scc0 aside; back: s_cbranch_vccz inner; \
         s_cbranch_execz outer; s_endpgm; aside: s_nop 1; s_branch back",
    );
    let loops = code.kernels()[0].loops();
    let shapes: Vec<_> = loops.iter().map(|it| (it.instructions.len(), it.is_innermost)).collect();
    assert_eq!(shapes, [(6, false), (4, true)]);
    assert_eq!(loops[1].instructions[2].text(), "s_nop 1");
}
