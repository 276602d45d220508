//! `#[kernel]`: wraps a traced function in its launcher.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Error, FnArg, GenericParam, Ident, ItemFn, Pat, PatType, Result, ReturnType, Signature, Type,
    Visibility, parse_quote,
};

use crate::{scope, traced};

pub fn expand(function: ItemFn) -> Result<TokenStream> {
    let ItemFn { attrs, vis, mut sig, block } = function;
    check(&sig)?;
    let launch = Ident::new("launch", Span::mixed_site());
    let body_name = Ident::new("__zellige_body", sig.ident.span());
    let body = traced::expand(ItemFn {
        attrs: Vec::new(),
        vis: Visibility::Inherited,
        sig: Signature { ident: body_name.clone(), ..sig.clone() },
        block,
    })?;

    let (mut pushes, mut twins) = (Vec::new(), Vec::new());
    for (index, input) in sig.inputs.iter_mut().enumerate() {
        let FnArg::Typed(PatType { pat, ty, .. }) = input else {
            return Err(Error::new(input.span(), "a kernel cannot take `self`"));
        };
        let name = match &**pat {
            Pat::Ident(binding) => binding.ident.clone(),
            _ => format_ident!("argument{index}", span = pat.span()),
        };
        *pat = parse_quote!(#name);
        let (label, span) = (name.to_string(), name.span());
        // The twin of a reference is a reference to a twin, which lives until the body returns.
        let (borrowed, lend, mutable) = match scope::ungrouped(ty) {
            Type::Reference(reference) if reference.mutability.is_some() => {
                (quote_spanned!(span=> &*#name), quote!(&mut), true)
            }
            Type::Reference(_) => (quote!(#name), quote!(&), false),
            _ => (quote_spanned!(span=> &#name), quote!(), true),
        };
        pushes.push(quote_spanned!(span=> #launch.push(#label, #mutable, #borrowed)?;));
        twins.push(quote_spanned! {span=>
            #lend ::zellige::Arg::twin(
                #borrowed,
                &::zellige::__private::Parameter::new(#label, #mutable),
            )
        });
    }

    let generics = sig.generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(&parameter.ident),
        GenericParam::Const(parameter) => Some(&parameter.ident),
        GenericParam::Lifetime(_) => None,
    });
    let call = quote!(#body_name::<#(#generics),*>(#(#twins),*));
    let label = sig.ident.to_string();
    let start = quote_spanned!(sig.ident.span()=> ::zellige::__private::Launch::new(#label, || ()));
    sig.output = parse_quote!(-> ::zellige::Result<()>);
    Ok(quote! {
        #(#attrs)*
        #vis #sig {
            #body
            let mut #launch = #start?;
            #(#pushes)*
            ::zellige::__private::launch(#launch.id, &#launch.arguments, &|| {
                #launch.trace(&|| #call)
            })
        }
    })
}

fn check(signature: &Signature) -> Result<()> {
    if let ReturnType::Type(_, ty) = &signature.output {
        return Err(Error::new(ty.span(), "a kernel returns nothing: it writes to `&mut` tensors"));
    }
    let qualifiers = [
        signature.constness.map(|token| token.span),
        signature.asyncness.map(|token| token.span),
        signature.unsafety.map(|token| token.span),
    ];
    match qualifiers.into_iter().flatten().next() {
        Some(span) => Err(Error::new(span, "a kernel is a plain `fn`")),
        None => Ok(()),
    }
}
