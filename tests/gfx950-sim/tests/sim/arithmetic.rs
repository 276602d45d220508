//! Whatever instructions LLVM chooses for an operation, they compute what the host does.
//!
//! LLVM's choices are tested on hardware, so this checks our reading of those instructions.

use std::fmt::Write;

use gfx950_sim::CodeObject;

use crate::program::{Random, assemble, compile, run};

/// IR that makes a `%v`, and the host's equal of it. The operands are `i64 %a, %b`. Their low
/// halves are at hand as `i32 %i, %j` and as `float %x, %y`.
struct Case {
    /// The type of `%v`: `i64`, or one of 32 bits.
    kind: &'static str,
    body: String,
    host: fn(u64, u64) -> u64,
}

fn case(kind: &'static str, body: &str, host: fn(u64, u64) -> u64) -> Case {
    let widen = match kind {
        "i64" => "%r = bitcast i64 %v to i64".to_owned(),
        _ => format!("%w = bitcast {kind} %v to i32; %r = zext i32 %w to i64"),
    };
    Case { kind, body: format!("{body}; {widen}").replace(';', "\n"), host }
}

const KERNEL: &str = "
define amdgpu_kernel void @NAME(ptr addrspace(1) %data) {
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  %at.a = getelementptr [64 x [2 x i64]], ptr addrspace(1) %data, i32 %group, i32 %lane
  %at.b = getelementptr i64, ptr addrspace(1) %at.a, i32 1
  %a = load i64, ptr addrspace(1) %at.a
  %b = load i64, ptr addrspace(1) %at.b
  %i = trunc i64 %a to i32
  %j = trunc i64 %b to i32
  %x = bitcast i32 %i to float
  %y = bitcast i32 %j to float
  BODY
  store i64 %r, ptr addrspace(1) %at.a
  ret void
}";

/// Checks each case on pairs of random bits, among them every pair of some special values.
fn check(cases: &[Case]) {
    let floats =
        [0.0, -0.0, 1.0, -3.0, 1e-45, 1e-39, 2e-38, 1e38, f32::MAX, f32::INFINITY, f32::NAN];
    let special = floats.map(|it: f32| u64::from(it.to_bits()));
    let special = [special.as_slice(), &[u64::MAX, 1 << 63, 1 << 32, 255]].concat();
    let mut pairs: Vec<_> =
        special.iter().flat_map(|&a| special.iter().map(move |&b| [a, b])).collect();
    let mut random = Random::new(1);
    let mut draw = || random.below(u64::MAX) >> [0, 0, 0, 20, 40, 55][random.below(6) as usize];
    pairs.resize_with(1 << 14, || [draw(), draw()]);

    let mut ir = String::new();
    for (index, Case { body, .. }) in cases.iter().enumerate() {
        let kernel = KERNEL.replace("NAME", &format!("case{index}"));
        write!(ir, "{}", kernel.replace("BODY", body)).unwrap();
    }
    let code = CodeObject::load(&compile("gfx950", &ir)).unwrap();
    for (index, Case { kind, body, host }) in cases.iter().enumerate() {
        let halves = |value: &u64| [*value as u32, (value >> 32) as u32];
        let mut data: Vec<u32> = pairs.as_flattened().iter().flat_map(halves).collect();
        let outcome = run(&code, &format!("case{index}"), [pairs.len() as u32 / 64, 64], &mut data);
        outcome.unwrap_or_else(|error| panic!("{body}: {error}"));
        for (&[a, b], result) in pairs.iter().zip(data.chunks(4)) {
            let (result, expected) =
                (u64::from(result[0]) | u64::from(result[1]) << 32, host(a, b));
            let is_nan = |bits: u64| float(bits).is_nan();
            let agrees =
                result == expected || *kind == "float" && is_nan(result) && is_nan(expected);
            assert!(agrees, "{body}: {a:#x}, {b:#x} give {result:#x}, not {expected:#x}");
        }
    }
}

fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn bits(value: f32) -> u64 {
    value.to_bits().into()
}

/// The value of a code of a float without special values.
fn value(code: u64, exponent_bits: u32, mantissa_bits: u32) -> f64 {
    let mantissa = (code & ((1 << mantissa_bits) - 1)) as f64 / f64::from(1 << mantissa_bits);
    let exponent = (code >> mantissa_bits & ((1 << exponent_bits) - 1)) as i32;
    let sign = if code >> (exponent_bits + mantissa_bits) & 1 == 1 { -1.0 } else { 1.0 };
    let bias = (1 << (exponent_bits - 1)) - 1;
    sign * (mantissa + f64::from(exponent.min(1))) * 2_f64.powi(exponent.max(1) - bias)
}

/// The nearest code up to `last`, by search. A tie goes to the even one.
fn nearest(x: f64, exponent_bits: u32, mantissa_bits: u32, last: u64) -> u64 {
    let value = |code| value(code, exponent_bits, mantissa_bits);
    let passes = |code: u64| {
        let middle = (value(code - 1) + value(code)) / 2.0;
        code <= last && (x.abs() > middle || x.abs() == middle && code.is_multiple_of(2))
    };
    let steps = (0..exponent_bits + mantissa_bits).rev();
    let code =
        steps.fold(0, |code, bit| if passes(code | 1 << bit) { code | 1 << bit } else { code });
    code | u64::from(x.is_sign_negative()) << (exponent_bits + mantissa_bits)
}

#[test]
fn integers() {
    let bytes = "%p = bitcast i32 %i to <4 x i8>; %q = bitcast i32 %j to <4 x i8>
        %m = mul <4 x i8> %p, %q; %v = call <4 x i8> @llvm.smax(<4 x i8> %m, <4 x i8> %p)";
    let halves = "%p = bitcast i32 %i to <2 x i16>; %v = add <2 x i16> %p, <i16 -3, i16 -3>";
    check(&[
        case("i64", "%v = mul i64 %a, %b", u64::wrapping_mul),
        case("i64", "%v = sub i64 %a, %b", u64::wrapping_sub),
        case("i64", "%d = or i64 %b, 1; %v = udiv i64 %a, %d", |a, b| a / (b | 1)),
        case("i64", "%d = or i64 %b, 1; %v = srem i64 %a, %d", |a, b| {
            (a as i64).wrapping_rem(b as i64 | 1) as u64
        }),
        case("i64", "%v = sdiv i64 %a, 1000", |a, _| (a as i64 / 1000) as u64),
        case("i64", "%v = call i64 @llvm.fshl(i64 %a, i64 %a, i64 %b)", |a, b| {
            a.rotate_left(b as u32)
        }),
        case("i64", "%v = call i64 @llvm.bswap(i64 %a)", |a, _| a.swap_bytes()),
        case("i64", "%v = call i64 @llvm.ctlz(i64 %a, i1 0)", |a, _| a.leading_zeros().into()),
        case("i32", "%d = or i32 %j, 1; %v = udiv i32 %i, %d", |a, b| {
            (a as u32 / (b as u32 | 1)).into()
        }),
        case("<4 x i8>", bytes, |a, b| {
            let byte =
                |at: u64| ((a >> at) as i8).wrapping_mul((b >> at) as i8).max((a >> at) as i8);
            u32::from_le_bytes([0, 8, 16, 24].map(|at| byte(at) as u8)).into()
        }),
        case("<2 x i16>", halves, |a, _| {
            a.wrapping_sub(3) & 0xffff | a.wrapping_sub(3 << 16) & 0xffff_0000
        }),
    ]);
}

#[test]
fn floats() {
    let doubles = "%p = uitofp i32 %i to double; %q = fpext float %y to double
        %m = fmul double %p, 10.0; %n = fsub double %m, %q; %v = fptrunc double %n to float";
    let pairs = "%p = bitcast i64 %a to <2 x float>; %q = bitcast i64 %b to <2 x float>
        %s = shufflevector <2 x float> %q, <2 x float> %q, <2 x i32> <i32 1, i32 0>
        %m = fsub <2 x float> %p, %s; %n = fmul <2 x float> %m, <float 2.0, float 0.0>
        %v = call float @llvm.vector.reduce.fadd(float -0.0, <2 x float> %n)";
    check(&[
        case("float", "%v = fdiv float %x, %y", |a, b| bits(float(a) / float(b))),
        case("float", "%v = call float @llvm.sqrt(float %x)", |a, _| bits(float(a).sqrt())),
        case("float", "%v = call float @llvm.round(float %x)", |a, _| bits(float(a).round())),
        case("float", "%v = frem float %x, %y", |a, b| bits(float(a) % float(b))),
        case("float", "%v = sitofp i64 %a to float", |a, _| bits(a as i64 as f32)),
        case("float", "%v = uitofp i64 %a to float", |a, _| bits(a as f32)),
        case("i64", "%v = call i64 @llvm.fptosi.sat(float %x)", |a, _| float(a) as i64 as u64),
        case("float", doubles, |a, b| {
            bits((f64::from(a as u32) * 10.0 - f64::from(float(b))) as f32)
        }),
        case("float", pairs, |a, b| {
            bits((float(a) - float(b >> 32)) * 2.0 + (float(a >> 32) - float(b)) * 0.0)
        }),
    ]);
}

#[test]
fn narrow_floats() {
    // `%f` is a float of moderate size, and `%s` a scale whose exponent is from -1 to 2.
    let moderate = "%k = and i32 %i, u0x87ff0000; %l = add i32 %k, u0x3b800000
        %m = and i32 %j, u0x01ffffff; %n = add i32 %m, u0x3f000000
        %f = bitcast i32 %l to float; %s = bitcast i32 %n to float";
    fn f(a: u64) -> f64 {
        float((a & 0x87ff_0000) + 0x3b80_0000).into()
    }
    fn s(b: u64) -> f64 {
        float((b & 0x0180_0000) + 0x3f00_0000).into()
    }
    let convert = |kind, call: &str, host| {
        case(kind, &format!("{moderate}; %v = call {kind} @llvm.amdgcn.cvt.{call}"), host)
    };
    let to_bf8 =
        "scalef32.pk.bf8.f32(<2 x i16> splat (i16 0), float 0.0, float %f, float %s, i1 0)";
    let to_fp4 = "scalef32.pk.fp4.f32(i32 %j, float %f, float 0.0, float %s, i32 1)";
    let squares = "%k = and i32 %i, u0xbfffbfff; %p = bitcast i32 %k to <2 x half>
        %c = bitcast i32 u0x3c000000 to <2 x half>
        %v = call <2 x half> @llvm.fma(<2 x half> %p, <2 x half> %p, <2 x half> %c)";
    check(&[
        convert("i32", "pk.fp8.f32(float %f, float 1.0, i32 %j, i1 1)", |a, b| {
            b & 0xffff | nearest(f(a), 4, 3, 0x7e) << 16 | 0x38 << 24
        }),
        convert("<2 x i16>", to_bf8, |a, b| nearest(f(a) / s(b), 5, 2, 0x7b) << 8),
        convert("i32", to_fp4, |a, b| b & 0xffff_00ff | nearest(f(a) / s(b), 2, 1, 7) << 8),
        convert("<2 x bfloat>", "scalef32.pk.bf16.fp4(i32 %i, float %s, i32 2)", |a, b| {
            let half = |at: u64| bits((value(a >> at, 2, 1) * s(b)) as f32) >> 16;
            half(16) | half(20) << 16
        }),
        convert("float", "f32.fp8(i32 %i, i32 1)", |a, _| {
            bits(if a >> 8 & 0x7f == 0x7f { f32::NAN } else { value(a >> 8, 4, 3) as f32 })
        }),
        case("<2 x half>", squares, |a, _| {
            let square = |at: u64| value(a >> at & 0xbfff, 5, 10).powi(2);
            nearest(square(0), 5, 10, 0x7c00) | nearest(square(16) + 1.0, 5, 10, 0x7c00) << 16
        }),
    ]);
}

/// LLVM sums a wave's operands with DPP, so that one lane does the atomic for all.
#[test]
fn an_atomic_that_llvm_scans_gives_each_lane_its_prefix() {
    let ir = r#"define amdgpu_kernel void @main(ptr addrspace(1) %data) {
      %lane = call i32 @llvm.amdgcn.workitem.id.x()
      %at = getelementptr i32, ptr addrspace(1) %data, i32 %lane
      %sum = getelementptr i32, ptr addrspace(1) %data, i32 64
      %value = load i32, ptr addrspace(1) %at
      %before = atomicrmw add ptr addrspace(1) %sum, i32 %value syncscope("agent") monotonic
      store i32 %before, ptr addrspace(1) %at
      ret void
    }"#;
    for strategy in ["DPP", "Iterative"] {
        let chip = format!("gfx950 --amdgpu-atomic-optimizer-strategy={strategy}");
        let code = CodeObject::load(&compile(&chip, ir)).unwrap();
        let has_dpp = code.kernels()[0].instructions().iter().any(|it| it.text().contains("_dpp"));
        assert_eq!(has_dpp, strategy == "DPP");
        let mut data: Vec<u32> = (0..64).chain([1000]).collect();
        run(&code, "main", [1, 50], &mut data).unwrap();
        let prefix = |count: u32| 1000 + (0..count).sum::<u32>();
        assert_eq!(data, (0..50).map(prefix).chain(50..64).chain([prefix(50)]).collect::<Vec<_>>());
    }
}

#[test]
fn lanes_trade_values() {
    let check = |body: &str, expected: fn(u32) -> u32| {
        let start = "v_mov_b32 v2, v0; v_add_u32 v3, 100, v0";
        let end = "s_waitcnt 0; global_store_dword v1, v2, s[2:3]";
        let mut data = [0; 64];
        run(&assemble(&format!("{start}; {body}; {end}")), "main", [1, 64], &mut data).unwrap();
        assert_eq!(data, std::array::from_fn(|lane| expected(lane as u32)), "{body}");
    };
    check("v_permlane32_swap_b32 v2, v3", |lane| if lane < 32 { lane } else { 100 + lane - 32 });
    check("v_permlane16_swap_b32 v3, v2", |lane| if lane & 16 == 0 { 116 + lane } else { lane });
    check("v_mov_b32_dpp v2, v3 quad_perm:[1,0,3,2]", |lane| 100 + (lane ^ 1));
    check("v_mov_b32_dpp v2, v3 row_ror:4", |lane| 100 + lane / 16 * 16 + (lane + 12) % 16);
    check("ds_swizzle_b32 v2, v3 offset:swizzle(SWAP,8)", |lane| 100 + (lane ^ 8));
    check("ds_bpermute_b32 v2, v1, v3 offset:20", |lane| 100 + (lane + 5) % 64);
}

#[test]
fn an_mfma_may_write_over_part_of_its_addend() {
    for (addend, target) in [(4, 6), (6, 4)] {
        let fill: String =
            (0..4).map(|at| format!("v_mov_b32 v{}, {};", addend + at, at + 1)).collect();
        let [addend, target] = [addend, target].map(|first| format!("v[{first}:{}]", first + 3));
        let body = format!(
            "{fill} v_mov_b64 v[2:3], 0
             v_mfma_i32_16x16x32_i8 {target}, v[2:3], v[2:3], {addend}
             global_store_dwordx4 v2, {target}, s[2:3]"
        );
        let mut data = [0; 4];
        run(&assemble(&body), "main", [1, 64], &mut data).unwrap();
        assert_eq!(data, [1, 2, 3, 4]);
    }
}
