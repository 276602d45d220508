//! `mma.sync` and `ldmatrix`.
//!
//! The first is inline PTX because MLIR 22's `nvvm.mma.sync` has no 8-bit floats.

use zellige_dsl::number::DType;

use super::{Nvidia, register_list};
use crate::emit::isa::{WarpMatrices, shared_pointer};
use crate::machine::{Mma, nvidia};
use crate::mlir::Ssa;

impl<'c> WarpMatrices<'c> for Nvidia<'c> {
    fn multiply_add(
        &self,
        mma: &Mma,
        [a, b]: [&[Ssa<'c>]; 2],
        _: [Option<Ssa<'c>>; 2],
        sum: &[Ssa<'c>],
    ) -> Vec<Ssa<'c>> {
        let ([m, n, k], class) = (mma.shape, self.register_class(sum[0]));
        let types = nvidia::type_suffix(mma.dtypes).expect("the machine chose this instruction");
        let mut first = 0;
        let lists = [sum, a, b, sum].map(|registers| {
            first += registers.len();
            register_list(first - registers.len(), registers.len())
        });
        let (lists, sum_type) = (lists.join(", "), &types[..3]);
        let text = format!("mma.sync.aligned.m{m}n{n}k{k}.row.col.{types}.{sum_type} {lists};");
        let operands = [a, b, sum].concat();
        let outputs = sum.iter().map(|_| format!("={class}"));
        let inputs = operands.iter().map(|&operand| self.register_class(operand).to_string());
        let constraints = outputs.chain(inputs).collect::<Vec<_>>().join(",");
        // Were it pure, LLVM could sink it into a branch that only some lanes take.
        self.b.assembly(&text, &constraints, &operands, &vec![sum[0].ty(); sum.len()], false)
    }

    /// One word from each of `count` blocks of 8 rows by 16 bytes. Lane `8i + r` gives the address of
    /// row `r` of block `i`. Lane `4r + j` gets word `j` of row `r`: of the block as it is, or
    /// transposed in units of 16 bits.
    fn load_blocks(
        &self,
        address: Ssa<'c>,
        count: usize,
        transposed: Option<DType>,
    ) -> Vec<Ssa<'c>> {
        let order = if transposed.is_some() { "col" } else { "row" };
        (self.b.op("nvvm.ldmatrix").operands(&[shared_pointer(self.b, address)]))
            .attribute("num", &format!("{count} : i32"))
            .attribute("layout", &format!("#nvvm.mma_layout<{order}>"))
            .attribute("shape", "#nvvm.ld_st_matrix_shape<m = 8, n = 8>")
            .attribute("eltType", "#nvvm.ld_st_matrix_elt_type<b16>")
            .fields(&vec![self.b.int_ty(32); count])
    }
}
