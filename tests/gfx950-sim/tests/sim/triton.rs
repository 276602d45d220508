//! GEMMs that Triton compiled give exact answers, and wrong ones under a wrong lane rule.
//!
//! Triton's lane rules are tested on hardware, and were written without sight of ours.

use std::fs;
use std::sync::LazyLock;

use gfx950_sim::{CodeObject, Error, Fault, Kernel, Launch, Memory, Report, WrongRule};

use crate::program::{Random, upload};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/triton");

/// A row of `triton/gemms.txt`, with its operands.
struct Gemm {
    name: String,
    code: CodeObject,
    tile: [usize; 3],
    waves: u32,
    lds: usize,
    shape: [usize; 3],
    /// A, B and their scales.
    inputs: [Vec<u8>; 4],
    exact: Vec<f32>,
}

static GEMMS: LazyLock<Vec<Gemm>> = LazyLock::new(|| {
    let list = fs::read_to_string(format!("{FOLDER}/gemms.txt")).unwrap();
    list.lines().filter(|line| !line.starts_with('#')).map(Gemm::new).collect()
});

/// The bits of a format, and its codes for 0, 1/2, 1, 3/2, 2 and 3. Those of `i8` are twice that.
fn codes(format: &str) -> (usize, [u16; 6]) {
    match format {
        "e2m1" => (4, [0, 1, 2, 3, 4, 5]),
        "e4m3" => (8, [0, 0x30, 0x38, 0x3c, 0x40, 0x44]),
        "e5m2" => (8, [0, 0x38, 0x3c, 0x3e, 0x40, 0x42]),
        "i8" => (8, [0, 1, 2, 3, 4, 6]),
        "f16" => (16, [0, 0x3800, 0x3c00, 0x3e00, 0x4000, 0x4200]),
        "bf16" => (16, [0, 0x3f00, 0x3f80, 0x3fc0, 0x4000, 0x4040]),
        _ => panic!("no format is called {format}"),
    }
}

/// A random operand whose products sum exactly in any order.
struct Operand {
    bytes: Vec<u8>,
    scales: Vec<u8>,
    /// Row after row, each along K.
    values: Vec<f32>,
}

impl Operand {
    fn new(format: &str, [rows, depth]: [usize; 2], is_along_k: bool, is_scaled: bool) -> Self {
        let mut random = Random::new(rows as u64);
        let (bits, codes) = codes(format);
        let scales: Vec<u8> = (0..rows * depth / 32).map(|_| 126 + random.below(4) as u8).collect();
        let mut bytes = vec![0; rows * depth * bits / 8];
        let values = (0..rows * depth).map(|index| {
            let (which, is_negative) = (random.below(6) as usize, random.below(2) == 1);
            let value =
                [0.0, 0.5, 1.0, 1.5, 2.0, 3.0][which] * if is_negative { -1.0 } else { 1.0 };
            let (code, value) = match format {
                "i8" => ((2.0 * value) as i8 as u8 as u16, 2.0 * value),
                _ => (codes[which] | u16::from(is_negative) << (bits - 1), value),
            };
            let at = bits * if is_along_k { index } else { index % depth * rows + index / depth };
            for (byte, part) in bytes[at / 8..].iter_mut().zip((code << (at % 8)).to_le_bytes()) {
                *byte |= part;
            }
            if is_scaled { value * 2_f32.powi(i32::from(scales[index / 32]) - 127) } else { value }
        });
        Self { values: values.collect(), bytes, scales }
    }
}

impl Gemm {
    fn new(row: &str) -> Self {
        let words: Vec<&str> = row.split(' ').collect();
        let [name, a, b, b_along, is_scaled, ref numbers @ ..] = words[..] else { panic!("{row}") };
        let numbers: Vec<usize> = numbers.iter().map(|number| number.parse().unwrap()).collect();
        let [tile_m, tile_n, tile_k, waves, lds] = numbers[..] else { panic!("{row}") };

        // Four ragged tiles, and enough steps to use each stage more than once.
        let [m, n, k] = [tile_m + 7, tile_n + 32, 5 * tile_k];
        let a = Operand::new(a, [m, k], true, is_scaled == "1");
        let b = Operand::new(b, [n, k], b_along == "k", is_scaled == "1");
        let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f32>();
        let exact = a.values.chunks(k).flat_map(|x| b.values.chunks(k).map(move |y| dot(x, y)));
        Self {
            name: name.to_owned(),
            code: CodeObject::load(&fs::read(format!("{FOLDER}/{name}.hsaco")).unwrap()).unwrap(),
            tile: [tile_m, tile_n, tile_k],
            waves: waves as u32,
            lds,
            shape: [m, n, k],
            exact: exact.collect(),
            inputs: [a.bytes, b.bytes, a.scales, b.scales],
        }
    }

    fn named(name: &str) -> &'static Self {
        GEMMS.iter().find(|gemm| gemm.name == name).unwrap()
    }

    fn kernel(&self) -> &Kernel {
        self.code.kernel("gemm").unwrap()
    }

    /// The share of the outputs that `kernel` gets right, and its report.
    fn run(&self, kernel: &Kernel, wrong_rule: Option<WrongRule>) -> Result<(f64, Report), Error> {
        let memory = Memory::default();
        let mut output = vec![0; 4 * self.exact.len()];
        let c = memory.allocate(output.len())?;
        let pointers = self.inputs.iter().map(|bytes| upload(&memory, bytes)).chain([c]);
        let mut arguments: Vec<u8> = pointers.flat_map(u64::to_le_bytes).collect();
        arguments.extend(self.shape.iter().flat_map(|&size| (size as u32).to_le_bytes()));
        // Triton adds two pointers to workspaces, which these kernels do not use.
        arguments.resize(72, 0);
        let tiles = |axis: usize| self.shape[axis].div_ceil(self.tile[axis]) as u32;
        let launch = Launch {
            grid: [tiles(0), tiles(1), 1],
            block: [64 * self.waves, 1, 1],
            dynamic_lds: self.lds,
            arguments: &arguments,
            wrong_rule,
            ..Launch::default()
        };
        let report = kernel.launch(&memory, &launch)?;
        memory.read(c, &mut output)?;
        let values = output.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
        let right = values.zip(&self.exact).filter(|(value, exact)| value == *exact).count();
        Ok((right as f64 / self.exact.len() as f64, report))
    }
}

#[test]
fn every_gemm_is_exact() {
    for gemm in GEMMS.iter() {
        let (score, _) = gemm.run(gemm.kernel(), None).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(score, 1.0, "{}", gemm.name);
    }
}

#[test]
fn a_wrong_lane_rule_gives_wrong_answers() {
    use WrongRule::*;
    let transposed = ["mxfp4_transposed", "mxfp8_transposed", "f16_transposed_32"];
    let cases: [(WrongRule, &[&str]); 8] = [
        (ConsecutiveFp8, &["mxfp8_transposed", "mxfp8_32"]),
        (SplitFp4, &["mxfp4_transposed", "mxfp4_32"]),
        (HighNibbleFirst, &["mxfp8_mxfp4", "mxfp4_mxfp8_32"]),
        (ScalesByRow, &["mxfp8_transposed", "mxfp4_32"]),
        (SwappedScaleByte, &["mxfp4", "mxfp4_32"]),
        (SpreadAccumulator, &["mxfp8_transposed", "int8_transposed_32"]),
        (PlainTransposedRead, &transposed),
        (DirectLoadByDword, &["mxfp4_32", "mxfp8_32"]),
    ];
    for (rule, names) in cases {
        for gemm in names.iter().copied().map(Gemm::named) {
            let (score, _) = gemm.run(gemm.kernel(), Some(rule)).unwrap();
            assert!(score < 0.3, "under {rule:?}, {} still gets {score} right", gemm.name);
        }
    }
}

#[test]
fn the_gemms_use_every_instruction_that_has_a_lane_rule() {
    let mnemonics = [
        "v_mfma_scale_f32_16x16x128_f8f6f4",
        "v_mfma_scale_f32_32x32x64_f8f6f4",
        "v_mfma_f32_16x16x128_f8f6f4",
        "v_mfma_f32_16x16x32_bf16",
        "v_mfma_f32_32x32x16_f16",
        "v_mfma_i32_16x16x64_i8",
        "v_mfma_i32_32x32x32_i8",
        "ds_read_b64_tr_b4",
        "ds_read_b64_tr_b8",
        "ds_read_b64_tr_b16",
        "global_load_lds_dwordx4",
    ];
    for mnemonic in mnemonics {
        let mut code = GEMMS.iter().flat_map(|gemm| gemm.kernel().instructions());
        assert!(code.any(|it| it.mnemonic() == mnemonic), "none has {mnemonic}");
    }
}

/// Right answers alone would not show these: in the simulator, a load arrives at once.
#[test]
fn a_gemm_faults_without_its_barriers_or_its_waits_for_direct_loads() {
    const S_NOP: u32 = 0xbf80_0000;
    const S_BARRIER: u32 = 0xbf8a_0000;
    const S_WAITCNT: u32 = 0xbf8c_0000;
    const VMCNT: u32 = 0xc00f;
    let patches: [fn(u32) -> u32; 2] = [
        |word| if word == S_BARRIER { S_NOP } else { word },
        |word| if word >> 16 << 16 == S_WAITCNT { word | VMCNT } else { word },
    ];
    let file = fs::read(format!("{FOLDER}/bf16.hsaco")).unwrap();
    for patch in patches {
        let mut file = file.clone();
        for word in file.as_chunks_mut().0 {
            *word = patch(u32::from_le_bytes(*word)).to_le_bytes();
        }
        let code = CodeObject::load(&file).unwrap();
        match Gemm::named("bf16").run(&code.kernels()[0], None).map(|(score, _)| score) {
            Err(Error::Fault { fault, .. })
                if matches!(*fault, Fault::Race { .. } | Fault::Undefined(_)) => {}
            other => panic!("{other:?}"),
        }
    }
}

/// Triton lays LDS out for the real banks, so a wrong idea of the phases would find conflicts.
#[test]
fn tritons_operand_reads_have_no_bank_conflicts() {
    for gemm in ["mxfp8_32", "mxfp8_transposed", "f16_transposed_32", "bf16"].map(Gemm::named) {
        assert_eq!(gemm.run(gemm.kernel(), None).unwrap().1.bank_conflicts, [], "{}", gemm.name);
    }
}

/// The figures that Zellige's own main loops are held against.
#[test]
fn tritons_main_loops_have_these_counts() {
    let counts = ["mxfp8", "mxfp8_mxfp4", "mxfp4", "fp8", "int8", "bf16"].map(|name| {
        let [main] = &Gemm::named(name).kernel().main_loops()[..] else { panic!("{name}") };
        format!("{name}: {} MFMAs, {:.2} others each", main.count("v_mfma"), main.others_per_mfma())
    });
    let expected = [
        "mxfp8: 32 MFMAs, 4.28 others each",
        "mxfp8_mxfp4: 32 MFMAs, 3.91 others each",
        "mxfp4: 64 MFMAs, 3.31 others each",
        "fp8: 32 MFMAs, 2.53 others each",
        "int8: 64 MFMAs, 1.36 others each",
        "bf16: 64 MFMAs, 1.45 others each",
    ];
    assert_eq!(counts, expected);
}
