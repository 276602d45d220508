//! Finds a kernel's loops, for tests of its assembly.
//!
//! LLVM moves a loop's blocks about, so a loop is not a range of addresses. It is a strongly
//! connected set of instructions, and its inner loops are those that remain without its header.

use crate::listing::Instruction;
use crate::object::Kernel;

/// A loop of a kernel.
#[derive(Debug)]
pub struct Loop<'a> {
    /// Its instructions by address, with those of its inner loops.
    pub instructions: Vec<&'a Instruction>,
    /// Whether it has no inner loop.
    pub is_innermost: bool,
}

impl Loop<'_> {
    /// How many of its instructions have a mnemonic that starts with `prefix`.
    pub fn count(&self, prefix: &str) -> usize {
        self.instructions.iter().filter(|it| it.mnemonic().starts_with(prefix)).count()
    }

    /// Its other instructions, waits and `s_nop`s included, for each MFMA.
    pub fn others_per_mfma(&self) -> f64 {
        let products = self.count("v_mfma");
        (self.instructions.len() - products) as f64 / products as f64
    }
}

impl Kernel {
    /// Its loops, each before those inside it. Jumps by `s_setpc_b64` are not followed.
    pub fn loops(&self) -> Vec<Loop<'_>> {
        let mut loops = Vec::new();
        let graph = Graph::new(self.instructions());
        graph.find_loops(vec![true; graph.code.len()], &mut loops);
        loops
    }

    /// The innermost loops that hold an MFMA.
    pub fn main_loops(&self) -> Vec<Loop<'_>> {
        self.loops().into_iter().filter(|it| it.is_innermost && it.count("v_mfma") > 0).collect()
    }
}

struct Graph<'a> {
    code: &'a [Instruction],
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    fn new(code: &'a [Instruction]) -> Self {
        let (mut successors, mut predecessors) =
            (vec![vec![]; code.len()], vec![vec![]; code.len()]);
        for (from, instruction) in code.iter().enumerate() {
            let leaves = matches!(instruction.mnemonic(), "s_branch" | "s_setpc_b64" | "s_endpgm");
            let next = (!leaves && from + 1 < code.len()).then_some(from + 1);
            for to in next.into_iter().chain(instruction.target) {
                successors[from].push(to);
                predecessors[to].push(from);
            }
        }
        Self { code, successors, predecessors }
    }

    fn find_loops(&self, mut region: Vec<bool>, loops: &mut Vec<Loop<'a>>) {
        for (latch, instruction) in self.code.iter().enumerate() {
            if !region[latch] || instruction.target.is_none_or(|target| target > latch) {
                continue;
            }
            let onward = reachable(latch, &self.successors, &region);
            let mut body = reachable(latch, &self.predecessors, &onward);
            let members: Vec<usize> = (0..body.len()).filter(|&index| body[index]).collect();
            let Some(&first) = members.first().filter(|_| onward[latch]) else { continue };
            members.iter().for_each(|&member| region[member] = false);

            let is_entered =
                |&member: &usize| self.predecessors[member].iter().any(|&it| !body[it]);
            let header = members.iter().copied().find(is_entered).unwrap_or(first);
            body[header] = false;
            let mut inner = Vec::new();
            self.find_loops(body, &mut inner);
            let instructions = members.into_iter().map(|member| &self.code[member]).collect();
            loops.push(Loop { instructions, is_innermost: inner.is_empty() });
            loops.append(&mut inner);
        }
    }
}

/// The nodes that one or more `edges` lead to from `start`, without leaving `region`.
fn reachable(start: usize, edges: &[Vec<usize>], region: &[bool]) -> Vec<bool> {
    let (mut seen, mut pending) = (vec![false; region.len()], vec![start]);
    while let Some(node) = pending.pop() {
        for &next in &edges[node] {
            if region[next] && !std::mem::replace(&mut seen[next], true) {
                pending.push(next);
            }
        }
    }
    seen
}
