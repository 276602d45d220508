//! Rewrites what Rust cannot overload: `for`, `if`, `while`, comparisons, `&&` and `||`.
//!
//! Each becomes a call that dispatches on type, to plain Rust or to the tracer. A body becomes a
//! closure, and the variables that it carries are moved in and out:
//!
//! ```text
//! for k in 0..n { sum += x }
//!
//! let body = |k, (mut sum, ())| ({ sum += x }, (sum, ()));
//! (sum, ()) = for_each(range(0, n), &["sum"], (sum, ()), body);
//! ```
//!
//! Every generated token has the span of the user's, or errors would point at the attribute.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Arm, BinOp, Block, Error, Expr, ExprBinary, ExprClosure, ExprForLoop, ExprIf, ExprRange,
    ExprReference, ExprWhile, Ident, Item, Local, Macro, Pat, RangeLimits, Result, Token,
    parse_quote_spanned,
};

use crate::exits;
use crate::scope::{self, Scope};

#[derive(Default)]
pub struct Rewriter {
    pub scope: Scope,
    errors: Vec<Error>,
}

impl Rewriter {
    pub fn finish(self) -> Result<()> {
        let combine = |mut first: Error, next| {
            first.combine(next);
            first
        };
        self.errors.into_iter().reduce(combine).map_or(Ok(()), Err)
    }

    fn rewrite_for(&mut self, node: &mut ExprForLoop) -> Option<Expr> {
        let guarded = exits::without_guards(&node.body);
        let has_exit = exits::leaves_block(&guarded);
        if !has_exit {
            node.body = guarded;
        }
        self.visit_expr_mut(&mut node.expr);
        rewrite_range(&mut node.expr);
        let mark = self.scope.mark();
        self.scope.declare(&node.pat);
        self.visit_block_mut(&mut node.body);
        self.scope.leave(mark);
        if has_exit {
            *node.expr = call("jit_time_iterator", node.expr.span(), [bare(&node.expr)]);
            return None;
        }

        let ExprForLoop { attrs, for_token, pat, expr: head, body, .. } = node;
        let span = for_token.span;
        let state = State::new(self.scope.carried_since(mark), span);
        let (State { names, value, borrow, .. }, body) = (&state, state.closure(Some(pat), body));
        Some(parse_quote_spanned! {span=>
            #(#attrs)* {
                #borrow
                #value = ::zellige::__private::for_each(#head, #names, #value, #body);
                #borrow
            }
        })
    }

    fn rewrite_if(&mut self, node: &mut ExprIf) -> Option<Expr> {
        let otherwise = node.else_branch.as_mut().map(|(_, otherwise)| &mut **otherwise);
        let has_exit = exits::leaves_block(&node.then_branch)
            || otherwise.as_deref().is_some_and(exits::leaves_expression);
        let outer = self.scope.mark();
        self.visit_expr_mut(&mut node.cond);
        let mark = self.scope.mark();
        self.visit_block_mut(&mut node.then_branch);
        self.scope.leave(outer);
        let otherwise = otherwise.map(|otherwise| {
            self.visit_expr_mut(otherwise);
            otherwise.to_token_stream()
        });
        if binds(&node.cond) {
            return None;
        }
        if has_exit {
            *node.cond = call("jit_time_condition", node.cond.span(), [bare(&node.cond)]);
            return None;
        }

        let ExprIf { attrs, if_token, cond, then_branch, .. } = node;
        let (span, condition) = (if_token.span, bare(cond));
        let state = State::new(self.scope.carried_since(mark), span);
        let then = state.closure(None, then_branch);
        let otherwise = state.closure(None, &otherwise.unwrap_or(quote_spanned!(span=> ())));
        let State { names, value, borrow, .. } = state;
        Some(parse_quote_spanned! {span=>
            #(#attrs)* {
                #borrow
                let __zellige_outcome =
                    ::zellige::__private::branch(#condition, #names, #value, #then, #otherwise);
                #value = __zellige_outcome.1;
                #borrow
                __zellige_outcome.0
            }
        })
    }

    fn rewrite_while(&mut self, node: &mut ExprWhile) {
        let mark = self.scope.mark();
        visit_mut::visit_expr_while_mut(self, node);
        self.scope.leave(mark);
        if !binds(&node.cond) {
            *node.cond = call("keep_looping", node.cond.span(), [bare(&node.cond)]);
        }
    }

    fn rewrite_binary(&mut self, node: &mut ExprBinary) -> Option<Expr> {
        visit_mut::visit_expr_binary_mut(self, node);
        let ExprBinary { left, op, right, .. } = node;
        let span = op.span();
        let compare = |name| {
            let borrow = |operand: &Expr| {
                let (and_token, expr) = (Token![&](span), Box::new(operand.clone()));
                Expr::from(ExprReference { attrs: Vec::new(), and_token, mutability: None, expr })
            };
            Some(call(name, span, [&borrow(left), &borrow(right)]))
        };
        let join = |name| {
            let (is_plain, right) =
                (binds(left) || binds(right) || exits::leaves_expression(right), bare(right));
            (!is_plain)
                .then(|| call(name, span, [bare(left), &parse_quote_spanned!(span=> || #right)]))
        };
        match op {
            BinOp::Eq(_) => compare("eq"),
            BinOp::Ne(_) => compare("ne"),
            BinOp::Lt(_) => compare("lt"),
            BinOp::Le(_) => compare("le"),
            BinOp::Gt(_) => compare("gt"),
            BinOp::Ge(_) => compare("ge"),
            BinOp::And(_) => join("and"),
            BinOp::Or(_) => join("or"),
            _ => None,
        }
    }
}

impl VisitMut for Rewriter {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        let replacement = match expression {
            Expr::ForLoop(node) => self.rewrite_for(node),
            Expr::If(node) => self.rewrite_if(node),
            Expr::Binary(node) => self.rewrite_binary(node),
            Expr::While(node) => return self.rewrite_while(node),
            Expr::Path(node) if node.qself.is_none() && node.path.get_ident().is_some() => {
                return self.scope.mention(&mut node.path.segments[0].ident);
            }
            Expr::Let(node) => {
                self.visit_expr_mut(&mut node.expr);
                return self.scope.declare(&node.pat);
            }
            // What rustc evaluates cannot call the tracer.
            Expr::Const(_) => None,
            Expr::Repeat(node) => return self.visit_expr_mut(&mut node.expr),
            _ => return visit_mut::visit_expr_mut(self, expression),
        };
        if let Some(replacement) = replacement {
            *expression = replacement;
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let mark = self.scope.mark();
        visit_mut::visit_block_mut(self, block);
        self.scope.leave(mark);
    }

    fn visit_local_mut(&mut self, local: &mut Local) {
        if let Some(init) = &mut local.init {
            self.visit_local_init_mut(init);
            if matches!(*init.expr, Expr::Reference(ExprReference { mutability: Some(_), .. })) {
                scope::make_mutable(&mut local.pat, &mut local.attrs);
            }
        }
        self.scope.declare(&local.pat);
    }

    fn visit_arm_mut(&mut self, arm: &mut Arm) {
        let mark = self.scope.mark();
        self.scope.declare(&arm.pat);
        visit_mut::visit_arm_mut(self, arm);
        self.scope.leave(mark);
    }

    fn visit_expr_closure_mut(&mut self, closure: &mut ExprClosure) {
        let mark = self.scope.enter_closure();
        for input in &mut closure.inputs {
            if let Pat::Type(input) = input
                && scope::is_mutable_reference(&input.ty)
            {
                scope::make_mutable(&mut input.pat, &mut input.attrs);
            }
            self.scope.declare(input);
        }
        self.visit_expr_mut(&mut closure.body);
        self.scope.leave(mark);
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        call.tokens = self.scope.mention_all(std::mem::take(&mut call.tokens));
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Macro(definition) = item
            && definition.ident.is_some()
        {
            let message = "a macro defined here could read a variable behind the back of a \
                           run-time loop; define it outside the function";
            self.errors.push(Error::new(definition.mac.path.span(), message));
        }
    }

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
    fn visit_pat_mut(&mut self, _: &mut Pat) {}
    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
}

/// The ways to spell the variables that a body carries.
struct State {
    /// `&["a", "b"]`.
    names: TokenStream,
    /// `(a, (b, ()))`.
    value: TokenStream,
    /// `(mut a, (mut b, ()))`.
    pattern: TokenStream,
    /// Borrows each mutably. Before a body, this refuses a closure that has captured one and would
    /// go on reading its old value. Elsewhere it keeps rustc from calling our moves unused.
    borrow: TokenStream,
    span: Span,
}

impl State {
    fn new(variables: Vec<Ident>, span: Span) -> Self {
        let nest = |mode: TokenStream| {
            let prepend = |rest, variable| quote_spanned!(span=> (#mode #variable, #rest));
            variables.iter().rev().fold(quote_spanned!(span=> ()), prepend)
        };
        let names = variables.iter().map(scope::label);
        Self {
            names: quote_spanned!(span=> &[#(#names),*]),
            value: nest(TokenStream::new()),
            pattern: nest(quote_spanned!(span=> mut)),
            borrow: quote_spanned!(span=> #(let _ = &mut #variables;)*),
            span,
        }
    }

    /// A closure that takes a loop's `item` and the state, and returns `body` and the state.
    fn closure(&self, item: Option<&Pat>, body: &impl ToTokens) -> TokenStream {
        let (Self { value, pattern, borrow, span, .. }, item) = (self, item.into_iter());
        quote_spanned! {*span=>
            |#(#item,)* #pattern| {
                #borrow
                #[allow(clippy::let_unit_value, clippy::diverging_sub_expression)]
                let __zellige_value = #body;
                #[allow(unreachable_code)]
                (__zellige_value, #value)
            }
        }
    }
}

/// Makes `a..b` or `(a..b).step_by(n)` a run-time range, whose ends may differ in type.
fn rewrite_range(head: &mut Expr) {
    let range = match head {
        Expr::MethodCall(step) if step.method == "step_by" => &mut *step.receiver,
        head => head,
    };
    if let Expr::Range(ExprRange { start: Some(start), limits, end: Some(end), .. }) = bare(range) {
        let name = match limits {
            RangeLimits::HalfOpen(_) => "range",
            RangeLimits::Closed(_) => "range_inclusive",
        };
        *range = call(name, limits.span(), [bare(start), bare(end)]);
    }
}

/// Whether `condition` is a `let` or a chain that has one.
fn binds(condition: &Expr) -> bool {
    match condition {
        Expr::Let(_) => true,
        Expr::Binary(ExprBinary { left, op: BinOp::And(_), right, .. }) => {
            binds(left) || binds(right)
        }
        _ => false,
    }
}

/// `expression` without its parentheses, which rustc would call needless around an argument.
fn bare(expression: &Expr) -> &Expr {
    match expression {
        Expr::Paren(inner) => bare(&inner.expr),
        Expr::Group(inner) => bare(&inner.expr),
        _ => expression,
    }
}

fn call<const N: usize>(function: &str, span: Span, arguments: [&Expr; N]) -> Expr {
    let function = Ident::new(function, span);
    parse_quote_spanned!(span=> ::zellige::__private::#function(#(#arguments),*))
}
