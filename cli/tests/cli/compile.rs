//! `zellige compile`, which needs no GPU.

use crate::support::Folder;

#[test]
fn every_text_stage_of_the_gemm() {
    let folder = Folder::new();
    for (stage, mark) in
        [("ir", "dot"), ("mlir", "nvvm."), ("ptx", "wgmma.mma_async"), ("plan", "wgmma")]
    {
        let call = format!("compile matmul --format fp8-block --target sm_90a --emit {stage}");
        folder.run(&call).succeeds().prints(mark);
    }
}

#[test]
fn a_quantizer_into_a_file() {
    let folder = Folder::new();
    let call = "compile quantize --format fp8-1x128 --shape 256x1x512";
    let printed = folder.run(call).succeeds();
    printed.prints(".target sm_90a").prints("e4m3");
    assert_eq!(folder.run(&format!("{call} -o kernel.ptx")).succeeds().stdout, "");
    assert_eq!(folder.read("kernel.ptx"), printed.stdout.as_bytes());
}

#[test]
fn the_main_kernel_unless_another_is_named() {
    let folder = Folder::new();
    for (call, kernel) in [
        ("matmul --format mxfp8", "matmul"),
        ("matmul --format mxfp8 --kernel fold_rows", "fold_rows"),
        ("matmul --format mxfp8 --format-b mxfp4 --precision exact", "matmul"),
        ("matmul --format bf16 --format-b mxfp4 --shape 16x1024x16384", "matmul_parts"),
        ("grouped --format mxfp8", "grouped_matmul"),
        ("grouped --format bf16 --form along-k --groups 3", "grouped_matmul_along_k"),
        ("quantize --format nvfp4 --axis columns", "quantize_tiles"),
        ("quantize --format mxfp4 --rounding even --scale-layout blocked", "quantize_atoms"),
    ] {
        folder
            .run(&format!("compile {call}"))
            .succeeds()
            .prints(&format!(".entry zellige_{kernel}("));
    }
    folder.run("compile matmul --format bf16 --kernel fold_rows").exits(2, "kernels: matmul");
}

#[test]
fn a_binary_takes_ptxas() {
    let folder = Folder::new();
    let call = "compile quantize --format fp8-block --emit binary -o kernel.cubin";
    folder.run_with(call, "ZELLIGE_PTXAS", "./absent").exits(1, "pip install nvidia-cuda-nvcc");
    folder.run_with(call, "ZELLIGE_PTXAS", "false").exits(1, "ptxas failed");
    assert!(folder.file_names().is_empty());

    // `cargo xtask test` names a real one.
    if std::env::var_os("ZELLIGE_PTXAS").is_some() {
        folder.run(call).succeeds();
        assert!(folder.read("kernel.cubin").starts_with(b"\x7fELF"));
    }
}

#[test]
fn code_for_amd_takes_a_linker() {
    let folder = Folder::new();
    let call = "compile matmul --format mxfp4 --shape 64x64x512 --target gfx950";
    folder.run_with(call, "ZELLIGE_LLD", "./absent").exits(1, "needs the linker `ld.lld`");
    folder.run_with(call, "ZELLIGE_LLD", "false").exits(1, "the linker \"false\" failed");
    folder.run(&format!("{call} --emit amdgcn")).succeeds().prints("v_mfma_scale_f32_16x16x128");
    folder.run(&format!("{call} --emit binary -o kernel.hsaco")).succeeds();
    // A shared object, for an AMD GPU.
    assert_eq!(folder.read("kernel.hsaco")[16..20], [3, 0, 224, 0]);
}

#[test]
fn wrong_calls() {
    let folder = Folder::new();
    folder.run("compile matmul --format bf16 --target gfx942").exits(2, "the targets are: sm_80");
    folder.run("compile matmul --format bf16 --emit sass").exits(2, "ir, mlir, ptx");
    folder.run("compile matmul --format bf16 --emit amdgcn").exits(2, "sm_90a is `--emit ptx`");
    folder.run("compile matmul --format bf16 --shape 4x4").exits(2, "MxNxK");
    folder.run("compile quantize --format bf16").exits(2, "has no scales");
}
