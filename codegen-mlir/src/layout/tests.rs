//! The layout algebra against its meaning: which thread holds which element in which register.

use std::collections::{BTreeSet, HashMap, HashSet};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use zellige_dsl::ir::Type;
use zellige_dsl::number::DType;

use super::*;

type Coordinate = Vec<usize>;

fn origins(digits: &[Digit], rank: usize) -> Vec<Coordinate> {
    let origin = |mut number: usize| {
        let mut origin = vec![0; rank];
        for digit in digits {
            if let Some(axis) = digit.axis {
                origin[axis] += number % digit.radix * digit.stride;
            }
            number /= digit.radix;
        }
        origin
    };
    (0..digits.iter().map(|digit| digit.radix).product()).map(origin).collect()
}

/// For each thread and register, its element; `None` for padding.
fn holdings(layout: &Layout) -> Vec<Vec<Option<Coordinate>>> {
    let element = |origin: &Coordinate, offset: Coordinate| {
        let at: Coordinate = origin.iter().zip(offset).map(|(x, y)| x + y).collect();
        at.iter().zip(layout.shape()).all(|(i, n)| i < n).then_some(at)
    };
    let origins = origins(&[layout.lanes(), layout.warps()].concat(), layout.shape().len());
    origins.iter().map(|origin| layout.offsets().map(|o| element(origin, o)).collect()).collect()
}

/// For each thread, the set of its elements after `map`.
fn held(layout: &Layout, map: impl Fn(Coordinate) -> Coordinate) -> Vec<BTreeSet<Coordinate>> {
    holdings(layout).into_iter().map(|t| t.into_iter().flatten().map(&map).collect()).collect()
}

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(select(vec![1, 2, 3, 4, 6, 8, 16, 20, 32, 64]), 1..=3)
        .prop_filter("small enough to enumerate", |shape| shape.iter().product::<usize>() <= 4096)
}

/// Coalesced layouts, with their digits shuffled so that any order is covered.
fn layouts() -> impl Strategy<Value = Layout> {
    let team = (select(vec![32, 64]), select(vec![1, 2, 4, 12]));
    (shapes(), 0..3usize, select(vec![1, 2, 8]), team).prop_flat_map(|(shape, inner, run, team)| {
        let (lanes, warps) = team;
        let layout = Layout::coalesced(&shape, inner % shape.len(), run, Team { lanes, warps });
        let shuffled = |digits: &[Digit]| Just(digits.to_vec()).prop_shuffle();
        (shuffled(layout.lanes()), shuffled(layout.warps()))
            .prop_map(move |(lanes, warps)| Layout::new(&shape, lanes, warps))
    })
}

/// A shape of `count` elements, made by taking the chosen divisors out in turn.
fn factorization(mut count: usize, choices: &[usize]) -> Vec<usize> {
    let mut shape = Vec::new();
    for choice in choices {
        let divisors: Vec<_> = (1..=count).filter(|d| count.is_multiple_of(*d)).collect();
        shape.push(divisors[choice % divisors.len()]);
        count /= shape[shape.len() - 1];
    }
    shape.push(count);
    shape
}

fn shared_layouts() -> impl Strategy<Value = SharedLayout> {
    let dtypes = select(vec![DType::E4M3, DType::BF16, DType::F32]);
    (dtypes, 1..4usize, select(vec![8, 24, 32, 64, 96, 256]), 0..2usize).prop_map(
        |(dtype, periods, columns, inner)| {
            let mut shape = vec![8 * periods; 2];
            shape[inner] = columns;
            let ty = Type::new(dtype, shape);
            SharedLayout::swizzled(&ty, inner, columns).unwrap_or(SharedLayout::plain(&ty, inner))
        },
    )
}

proptest! {
    #![proptest_config(Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn every_element_is_held_once_by_each_copy(layout in layouts()) {
        let digits = layout.lanes().iter().chain(layout.warps());
        let copies: usize = digits.filter(|d| d.axis.is_none()).map(|d| d.radix).product();
        let mut counts = HashMap::new();
        for element in holdings(&layout).into_iter().flatten().flatten() {
            *counts.entry(element).or_insert(0) += 1;
        }
        prop_assert_eq!(counts, coordinates(layout.shape()).map(|at| (at, copies)).collect());
    }

    #[test]
    fn a_local_slice_takes_each_register_from_one_place(
        layout in layouts(),
        axis in 0..3usize,
        start in select(vec![-64, -8, -1, 0, 1, 2, 8, 32]),
        length in select(vec![1, 2, 8, 32, 128]),
    ) {
        let (axis, mut shape) = (axis % layout.shape().len(), layout.shape().to_vec());
        shape[axis] = length;
        let slice = layout.resized(&shape);
        if slice.is_slice_of(&layout, axis, start) {
            let moved = |mut at: Coordinate| {
                let source = at[axis].checked_add_signed(start);
                at[axis] = source.filter(|&i| i < layout.shape()[axis])?;
                Some(at)
            };
            for (own, whole) in holdings(&slice).into_iter().zip(holdings(&layout)) {
                for (element, offset) in own.into_iter().zip(slice.offsets()) {
                    let taken = moved(offset).map(|offset| whole[layout.register_at(&offset)].clone());
                    prop_assert!(element.is_none_or(|element| moved(element).map(Some) == taken));
                }
            }
        }
    }

    #[test]
    fn a_thread_holds_the_totals_of_its_own_elements(layout in layouts()) {
        for digit in layout.lanes().iter().chain(layout.warps()) {
            let Some(axis) = digit.axis else { continue };
            let total_of = |mut at: Coordinate| {
                at[axis] /= digit.stride;
                at
            };
            let totals = held(&layout.totals(axis, digit.stride), |at| at);
            for (needed, held) in held(&layout, total_of).into_iter().zip(totals) {
                prop_assert!(needed.is_subset(&held));
            }
        }
    }

    #[test]
    fn overshooting_is_exactly_where_the_padding_is(layout in layouts()) {
        let threads = holdings(&layout);
        for (register, offset) in layout.offsets().enumerate() {
            prop_assert_eq!(layout.register_at(&offset), register);
            let overshoots = offset.iter().enumerate().any(|(a, &i)| layout.overshoots(a, i));
            prop_assert_eq!(overshoots, threads.iter().any(|thread| thread[register].is_none()));
        }
    }

    #[test]
    fn runs_are_whole_and_aligned(layout in layouts(), axis in 0..3usize) {
        let axis = axis % layout.shape().len();
        for thread in held(&layout, |at| at) {
            for mut at in thread.iter().cloned() {
                at[axis] = at[axis] / layout.run(axis) * layout.run(axis) + (at[axis] + 1) % layout.run(axis);
                prop_assert!(thread.contains(&at));
            }
        }
    }

    #[test]
    fn permuting_moves_no_element(layout in layouts(), turn in 0..3usize) {
        let rank = layout.shape().len();
        let order: Vec<_> = (0..rank).map(|axis| (axis + turn) % rank).collect();
        let permute = |at: Coordinate| order.iter().map(|&axis| at[axis]).collect();
        prop_assert_eq!(held(&layout.permuted(&order), |at| at), held(&layout, permute));
    }

    #[test]
    fn reshaping_moves_no_register(
        layout in layouts(),
        choices in prop::collection::vec(0..64usize, 0..3),
    ) {
        let shape = factorization(layout.shape().iter().product(), &choices);
        let indices = |layout: &Layout| -> Vec<_> {
            let elements = holdings(layout).into_iter().flatten();
            elements.map(|at| at.map(|at| flatten(&at, layout.shape()))).collect()
        };
        match layout.reshaped(&shape) {
            Some(reshaped) => {
                prop_assert_eq!(indices(&reshaped), indices(&layout));
                prop_assert_eq!(reshaped.reshaped(layout.shape()), Some(layout));
            }
            None => prop_assert!(
                indices(&layout).contains(&None) || !shape.iter().all(|n| n.is_power_of_two()),
                "whole powers of two always reshape"
            ),
        }
    }

    #[test]
    fn a_collapsed_layout_serves_a_broadcast(layout in layouts(), axis in 0..3usize) {
        let axis = axis % layout.shape().len();
        let project = |mut at: Coordinate| { at[axis] = 0; at };
        let collapsed = held(&layout.collapsed(axis), |at| at);
        for (needed, has) in held(&layout, project).iter().zip(&collapsed) {
            prop_assert!(needed.is_subset(has));
        }
    }

    #[test]
    fn a_coarsened_layout_holds_each_elements_block(
        layout in layouts(),
        axis in 0..3usize,
        choice in 0..8usize,
    ) {
        let axis = axis % layout.shape().len();
        let factor = factorization(layout.shape()[axis], &[choice])[0];
        let block = |mut at: Coordinate| { at[axis] /= factor; at };
        if let Some(coarse) = layout.coarsened(axis, factor) {
            for (fine, blocks) in holdings(&layout).into_iter().zip(holdings(&coarse)) {
                for (offset, element) in layout.offsets().zip(fine).filter(|(_, e)| e.is_some()) {
                    prop_assert_eq!(&blocks[coarse.register_at(&block(offset))], &element.map(block));
                }
            }
        }
    }

    #[test]
    fn refining_keeps_the_parts_of_an_element_together(layout in layouts(), axis in 0..3usize) {
        let axis = axis % layout.shape().len();
        let refined = layout.refined(axis, 2);
        let whole = |mut at: Coordinate| { at[axis] /= 2; at };
        prop_assert_eq!(held(&refined, whole), held(&layout, |at| at));
        prop_assert_eq!(refined.packed(axis, 2), Some(layout));
    }

    #[test]
    fn registers_pair_off(layout in layouts()) {
        for register in 0..layout.registers() {
            let pair = layout.pair_of(register);
            prop_assert!(pair.contains(&register));
            prop_assert_eq!(pair.map(|member| layout.pair_of(member)), [pair; 2]);
        }
    }

    #[test]
    fn shared_offsets_fill_the_tile_exactly(layout in shared_layouts()) {
        let offsets: HashSet<_> = coordinates(layout.shape()).map(|at| layout.offset_of(&at)).collect();
        prop_assert_eq!(offsets, (0..layout.bytes()).step_by(layout.element_bytes()).collect());
    }

    #[test]
    fn each_shared_offset_leads_back_to_its_element(
        layout in shared_layouts(),
        row_bits in select(vec![&[][..], &[2, 8], &[1, 2, 4, 16]]),
    ) {
        let layout = layout.for_row_bits(row_bits, 0, 256);
        for at in coordinates(layout.shape()) {
            prop_assert_eq!(layout.coordinate_at(layout.offset_of(&at)), at);
        }
    }

    #[test]
    fn words_are_swizzled_across_short_rows(
        columns in select(vec![4, 8, 16, 256]),
        row_bits in select(vec![&[1, 2, 4, 8][..], &[1, 2, 16, 32]]),
        from in [0..64usize, 0..4usize],
        rows in 0..64usize,
    ) {
        let plain = SharedLayout::plain(&Type::new(DType::E8M0, [128, columns]), 1);
        let layout = plain.in_words().for_row_bits(row_bits, 0, 128);
        let row = |lane: usize| (0..4).map(|bit| (lane >> bit) % 2 * row_bits[bit]).sum();
        let banks: HashSet<_> = (0..16).map(|lane| layout.offset([row(lane), 0]) / 4 % 32).collect();
        prop_assert_eq!(banks.len(), 16);
        prop_assert_eq!(layout.coordinate_at(layout.offset(from)), from);
        let (bent, bytes) = layout.split_move([rows, 0], from[0] & rows != 0);
        let moved = |rows: usize| layout.offset([from[0] + rows, from[1]]);
        prop_assert_eq!(moved(bent[0]) + bytes, moved(rows));
    }

    #[test]
    fn the_swizzle_is_the_hardwares_function_of_the_address(layout in shared_layouts()) {
        let units = layout.swizzle_bytes().map_or(1, |width| width / 16);
        for at in coordinates(layout.shape()) {
            let ([row, column], width) = (layout.row_and_column(0, &at), layout.strip_columns());
            let straight = column / width * layout.strip_bytes()
                + row * layout.row_bytes()
                + column % width * layout.element_bytes();
            prop_assert_eq!(layout.offset_of(&at), straight ^ ((straight >> 7) % units * 16));
        }
    }

    #[test]
    fn a_split_move_lands_where_the_whole_one_does(
        layout in shared_layouts(),
        from in [0..32usize, 0..128usize],
        by in [0..200usize, 0..128usize],
        rows_apart in select(vec![1, 2, 16]),
        row_bits in select(vec![&[][..], &[2, 8], &[1, 2, 4, 16]]),
    ) {
        let layout = layout.for_rows_apart(rows_apart).for_row_bits(row_bits, 0, 256);
        let (bent, bytes) = layout.split_move(by, from[0] & by[0] != 0);
        let moved = |by: [usize; 2]| layout.offset([from[0] + by[0], from[1] + by[1]]);
        prop_assert_eq!(moved(bent) + bytes, moved(by));
    }
}
