//! Appends operations to a function body.
//!
//! MLIR's C interface crashes on some misuse, so the builder checks each name and attribute first.
//! It keeps the first failure, goes on with placeholders, and the module is then never lowered.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use melior::Context;
use melior::ir::attribute::{IntegerAttribute, StringAttribute};
use melior::ir::operation::OperationBuilder;
use melior::ir::{
    Attribute, Block, BlockLike, BlockRef, Identifier, Location, Operation, Region, RegionLike,
    Type, TypeLike, Value, ValueLike,
};
use zellige_dsl::ir::Position;

use super::{Failure, Ssa};

/// Builds one function.
pub struct Builder<'c> {
    context: &'c Context,
    entry: BlockRef<'c, 'c>,
    block: Cell<BlockRef<'c, 'c>>,
    position: Cell<(Position, Location<'c>)>,
    failure: RefCell<Option<Failure>>,
    types: RefCell<HashMap<String, Type<'c>>>,
    attributes: RefCell<HashMap<String, Attribute<'c>>>,
    constants: RefCell<HashMap<(usize, i64), Value<'c, 'c>>>,
}

/// A mutable local. LLVM turns it back into SSA values, so loops need not carry it by hand.
#[derive(Clone, Copy)]
pub struct Variable<'c> {
    slot: Ssa<'c>,
    ty: Type<'c>,
}

impl<'c> Variable<'c> {
    pub fn get(self) -> Ssa<'c> {
        self.slot.builder().op("llvm.load").operands(&[self.slot]).result(self.ty)
    }

    pub fn set(self, value: Ssa<'c>) {
        self.slot.builder().op("llvm.store").operands(&[value, self.slot]).emit();
    }
}

/// An operation that is not yet complete.
#[must_use]
pub struct PendingOp<'c> {
    builder: &'c Builder<'c>,
    op: OperationBuilder<'c>,
}

impl<'c> PendingOp<'c> {
    pub fn operands(mut self, operands: &[Ssa<'c>]) -> Self {
        self.op = self.op.add_operands(&operands.iter().map(|x| x.value()).collect::<Vec<_>>());
        self
    }

    /// An attribute in MLIR's syntax.
    pub fn attribute(self, name: &str, text: &str) -> Self {
        let attribute = self.builder.attribute(text);
        self.with(name, attribute)
    }

    /// A unit attribute, if `present`.
    pub fn flag(self, name: &str, present: bool) -> Self {
        if present { self.attribute(name, "unit") } else { self }
    }

    /// A string attribute, whose text is never parsed.
    pub fn string(self, name: &str, text: &str) -> Self {
        let attribute = StringAttribute::new(self.builder.context, text).into();
        self.with(name, attribute)
    }

    /// How many of the operands belong to each of the operation's groups.
    pub fn segments(self, sizes: &[usize]) -> Self {
        let sizes: Vec<_> = sizes.iter().map(usize::to_string).collect();
        self.attribute("operandSegmentSizes", &format!("array<i32: {}>", sizes.join(", ")))
    }

    fn with(mut self, name: &str, attribute: Attribute<'c>) -> Self {
        self.op =
            self.op.add_attributes(&[(Identifier::new(self.builder.context, name), attribute)]);
        self
    }

    pub fn region(mut self, region: Region<'c>) -> Self {
        self.op = self.op.add_regions([region]);
        self
    }

    /// The operation, in no block.
    pub fn detached(self) -> Operation<'c> {
        self.op.build().expect("building fails only when result types are inferred")
    }

    pub fn emit(self) {
        self.results(&[]);
    }

    pub fn result(self, ty: Type<'c>) -> Ssa<'c> {
        self.results(&[ty])[0]
    }

    pub fn results(self, types: &[Type<'c>]) -> Vec<Ssa<'c>> {
        let block = self.builder.block.get();
        self.insert(types, |op| block.append_operation(op))
    }

    /// [`Self::results`] for an operation that gives several as the fields of one structure.
    pub fn fields(self, types: &[Type<'c>]) -> Vec<Ssa<'c>> {
        if types.len() <= 1 {
            return self.results(types);
        }
        let b = self.builder;
        let all = self.result(melior::dialect::llvm::r#type::r#struct(b.context, types, false));
        let field = |(index, &ty): (usize, &Type<'c>)| {
            let position = format!("array<i64: {index}>");
            b.op("llvm.extractvalue").operands(&[all]).attribute("position", &position).result(ty)
        };
        types.iter().enumerate().map(field).collect()
    }

    /// Puts the operation at the start of the function, where it dominates every use.
    fn hoisted(self, ty: Type<'c>, index: usize) -> Ssa<'c> {
        let entry = self.builder.entry;
        self.insert(&[ty], |op| entry.insert_operation(index, op))[0]
    }

    fn insert(
        mut self,
        types: &[Type<'c>],
        place: impl FnOnce(Operation<'c>) -> melior::ir::OperationRef<'c, 'c>,
    ) -> Vec<Ssa<'c>> {
        use melior::ir::operation::OperationLike;
        let builder = self.builder;
        self.op = self.op.add_results(types);
        place(self.detached()).results().map(|result| Ssa::new(builder, result.into())).collect()
    }
}

/// A region of one empty block.
fn region<'c>(arguments: &[(Type<'c>, Location<'c>)]) -> (Region<'c>, BlockRef<'c, 'c>) {
    let region = Region::new();
    let block = region.append_block(Block::new(arguments));
    // SAFETY: every region ends up in the one module, which outlives the builder's last use.
    let block = unsafe { BlockRef::from_raw(block.to_raw()) };
    (region, block)
}

impl<'c> Builder<'c> {
    /// A builder, and the function body that it fills.
    pub fn new(context: &'c Context, position: Position) -> (Self, Region<'c>) {
        let (body, entry) = region(&[]);
        let builder = Self {
            context,
            entry,
            block: Cell::new(entry),
            position: Cell::new((position, Location::unknown(context))),
            failure: RefCell::default(),
            types: RefCell::default(),
            attributes: RefCell::default(),
            constants: RefCell::default(),
        };
        builder.set_position(position);
        (builder, body)
    }

    /// Blames the operations that follow on `position`.
    pub fn set_position(&self, position: Position) {
        let (line, column) = (position.line() as usize, position.column() as usize);
        self.position.set((position, Location::new(self.context, position.file(), line, column)));
    }

    pub fn take_failure(&self) -> Option<Failure> {
        self.failure.take()
    }

    fn fail(&self, message: String) {
        self.failure
            .borrow_mut()
            .get_or_insert(Failure { position: Some(self.position.get().0), message });
    }

    /// A type in MLIR's syntax.
    pub fn ty(&self, text: &str) -> Type<'c> {
        if let Some(&ty) = self.types.borrow().get(text) {
            return ty;
        }
        let ty = Type::parse(self.context, text).unwrap_or_else(|| {
            self.fail(format!("MLIR has no type `{text}`"));
            Type::none(self.context)
        });
        *self.types.borrow_mut().entry(text.to_owned()).or_insert(ty)
    }

    pub fn int_ty(&self, bits: u32) -> Type<'c> {
        melior::ir::r#type::IntegerType::new(self.context, bits).into()
    }

    fn attribute(&self, text: &str) -> Attribute<'c> {
        if let Some(&attribute) = self.attributes.borrow().get(text) {
            return attribute;
        }
        let attribute = Attribute::parse(self.context, text).unwrap_or_else(|| {
            self.fail(format!("MLIR has no attribute `{text}`"));
            Attribute::unit(self.context)
        });
        *self.attributes.borrow_mut().entry(text.to_owned()).or_insert(attribute)
    }

    pub fn op(&'c self, mut name: &str) -> PendingOp<'c> {
        if !self.context.is_registered_operation(name) {
            self.fail(format!("no loaded MLIR dialect has the operation `{name}`"));
            name = "builtin.unrealized_conversion_cast";
        }
        PendingOp { builder: self, op: OperationBuilder::new(name, self.position.get().1) }
    }

    /// Adds a parameter to the function.
    pub fn parameter(&'c self, ty: Type<'c>) -> Ssa<'c> {
        Ssa::new(self, self.entry.add_argument(ty, self.position.get().1))
    }

    /// An integer constant, wrapped to `ty`.
    pub fn constant(&'c self, ty: Type<'c>, value: i64) -> Ssa<'c> {
        let key = (ty.to_raw().ptr as usize, value);
        let known = self.constants.borrow().get(&key).copied();
        let value = known.unwrap_or_else(|| {
            let attribute = IntegerAttribute::new(ty, value).into();
            self.op("arith.constant").with("value", attribute).hoisted(ty, 0).value()
        });
        self.constants.borrow_mut().insert(key, value);
        Ssa::new(self, value)
    }

    pub fn i32(&'c self, value: usize) -> Ssa<'c> {
        self.constant(self.int_ty(32), value as i64)
    }

    pub fn i64(&'c self, value: usize) -> Ssa<'c> {
        self.constant(self.int_ty(64), value as i64)
    }

    pub fn bool(&'c self, value: bool) -> Ssa<'c> {
        self.constant(self.int_ty(1), value.into())
    }

    pub fn f32(&'c self, value: f32) -> Ssa<'c> {
        self.i32(value.to_bits() as usize).bitcast(self.ty("f32"))
    }

    pub fn poison(&'c self, ty: Type<'c>) -> Ssa<'c> {
        self.op("llvm.mlir.poison").result(ty)
    }

    pub fn variable(&'c self, initial: Ssa<'c>) -> Variable<'c> {
        let (ty, count) = (initial.ty(), self.int_ty(32));
        let one = self.op("arith.constant").attribute("value", "1 : i32").hoisted(count, 0);
        let alloca =
            self.op("llvm.alloca").operands(&[one]).attribute("elem_type", &ty.to_string());
        let variable = Variable { slot: alloca.hoisted(self.ty("!llvm.ptr"), 1), ty };
        variable.set(initial);
        variable
    }

    /// The pointer `index` elements of this type on from `first`.
    pub fn element_pointer(&'c self, first: Ssa<'c>, element: &str, index: Ssa<'c>) -> Ssa<'c> {
        // The least i32 marks an index that is an operand.
        let indices = format!("array<i32: {}>", i32::MIN);
        let op = self.op("llvm.getelementptr").operands(&[first, index]);
        op.attribute("elem_type", element)
            .attribute("rawConstantIndices", &indices)
            .result(first.ty())
    }

    /// A call of one of LLVM's intrinsics.
    pub fn intrinsic(&'c self, name: &str, operands: &[Ssa<'c>], ty: Type<'c>) -> Ssa<'c> {
        self.call(name, operands).result(ty)
    }

    /// The same, with any number of results.
    pub fn call(&'c self, name: &str, operands: &[Ssa<'c>]) -> PendingOp<'c> {
        let call = self.op("llvm.call_intrinsic").string("intrin", name).operands(operands);
        call.attribute("op_bundle_sizes", "array<i32>").segments(&[operands.len(), 0])
    }

    /// Inline assembly, with one result for each of `types`. Unless it is `pure`, it keeps its order
    /// among operations with side effects.
    pub fn assembly(
        &'c self,
        text: &str,
        constraints: &str,
        operands: &[Ssa<'c>],
        types: &[Type<'c>],
        pure: bool,
    ) -> Vec<Ssa<'c>> {
        let op = self
            .op("llvm.inline_asm")
            .string("asm_string", text)
            .string("constraints", constraints);
        op.flag("has_side_effects", !pure).operands(operands).fields(types)
    }

    /// A region that `fill` builds from its arguments. It ends by yielding what `fill` returns.
    fn yielding(
        &'c self,
        arguments: &[Type<'c>],
        fill: impl FnOnce(&[Ssa<'c>]) -> Vec<Ssa<'c>>,
    ) -> (Region<'c>, Vec<Type<'c>>) {
        self.ending_in("scf.yield", arguments, fill)
    }

    fn ending_in(
        &'c self,
        terminator: &str,
        arguments: &[Type<'c>],
        fill: impl FnOnce(&[Ssa<'c>]) -> Vec<Ssa<'c>>,
    ) -> (Region<'c>, Vec<Type<'c>>) {
        let location = self.position.get().1;
        let (region, block) =
            region(&arguments.iter().map(|&ty| (ty, location)).collect::<Vec<_>>());
        let arguments = (0..arguments.len()).flat_map(|index| block.argument(index));
        let outer = self.block.replace(block);
        let yields =
            fill(&arguments.map(|argument| Ssa::new(self, argument.into())).collect::<Vec<_>>());
        self.op(terminator).operands(&yields).emit();
        self.block.set(outer);
        (region, yields.iter().map(|value| value.value().r#type()).collect())
    }

    /// Builds both arms of a branch, and returns the values of the one that is taken.
    pub fn branch(
        &'c self,
        condition: Ssa<'c>,
        mut arm: impl FnMut(bool) -> Vec<Ssa<'c>>,
    ) -> Vec<Ssa<'c>> {
        let [(then, types), (otherwise, _)] =
            [true, false].map(|taken| self.yielding(&[], |_| arm(taken)));
        self.op("scf.if").operands(&[condition]).region(then).region(otherwise).results(&types)
    }

    pub fn when(&'c self, condition: Ssa<'c>, then: impl FnOnce()) {
        let (then, _) = self.yielding(&[], |_| {
            then();
            Vec::new()
        });
        self.op("scf.if").operands(&[condition]).region(then).region(Region::new()).emit();
    }

    /// A loop over `[start, end, step]` whose `body` maps the counter and a state to the next state.
    pub fn fold(
        &'c self,
        range: [Ssa<'c>; 3],
        state: &[Ssa<'c>],
        body: impl FnOnce(Ssa<'c>, &[Ssa<'c>]) -> Vec<Ssa<'c>>,
    ) -> Vec<Ssa<'c>> {
        let types: Vec<_> = range[..1].iter().chain(state).map(|value| value.ty()).collect();
        let (region, _) = self.yielding(&types, |arguments| body(arguments[0], &arguments[1..]));
        let op = self.op("scf.for").operands(&range).operands(state).region(region);
        // Unrolling is the schedule's decision. LLVM's would cost registers and compile time.
        let rolled = "#llvm.loop_annotation<unroll = <disable = true>>";
        op.attribute("loop_annotation", rolled).results(&types[1..])
    }

    /// A loop whose `body` maps a state to the next, for as long as the state's first value holds.
    pub fn fold_while(
        &'c self,
        state: &[Ssa<'c>],
        body: impl FnOnce(&[Ssa<'c>]) -> Vec<Ssa<'c>>,
    ) -> Vec<Ssa<'c>> {
        let types: Vec<_> = state.iter().map(|value| value.ty()).collect();
        let (test, _) =
            self.ending_in("scf.condition", &types, |state| [&state[..1], state].concat());
        let (body, _) = self.yielding(&types, body);
        self.op("scf.while").operands(state).region(test).region(body).results(&types)
    }

    /// A loop without a state.
    pub fn repeat(&'c self, range: [Ssa<'c>; 3], body: impl FnOnce(Ssa<'c>)) {
        self.fold(range, &[], |counter, _| {
            body(counter);
            Vec::new()
        });
    }
}
