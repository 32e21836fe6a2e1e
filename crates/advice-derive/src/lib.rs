//! `#[derive(Advice)]`, which keeps an error's hint beside its message. `pvelink_model::advice`
//! exports it, and has an example.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::punctuated::Punctuated;
use syn::{Expr, ExprLit, Field, ItemEnum, Lit, Token, Variant};

/// Implements `Advice` for an enum from the `#[hint(...)]` of each variant.
///
/// The arguments are alternatives. Each is a format string or an expression that converts into a
/// `Hint`, and can use the variant's fields: by name, or as `_0`, `_1` and so on. A variant with
/// no `#[hint]` has the hint of its `#[from]` field, or else none.
#[proc_macro_derive(Advice, attributes(hint))]
pub fn derive_advice(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let ItemEnum { ident, variants, .. } = syn::parse_macro_input!(input);
    let arms = variants.iter().map(|it| match_arm(it).unwrap_or_else(|e| e.to_compile_error()));
    let implementation = quote! {
        #[automatically_derived]
        #[allow(unused_variables, clippy::pedantic)]
        impl ::pvelink_model::advice::Advice for #ident {
            fn hint(&self) -> ::pvelink_model::advice::Hint {
                match self { #(#arms)* }
            }
        }
    };
    implementation.into()
}

fn match_arm(Variant { ident, attrs, fields, .. }: &Variant) -> syn::Result<TokenStream> {
    let binding = |(index, field): (usize, &Field)| {
        field.ident.clone().unwrap_or_else(|| format_ident!("_{index}"))
    };
    let bindings: Vec<_> = fields.iter().enumerate().map(binding).collect();
    let is_from = |field: &Field| field.attrs.iter().any(|it| it.path().is_ident("from"));
    let alternatives: Vec<_> = if let Some(hint) =
        attrs.iter().find(|it| it.path().is_ident("hint"))
    {
        let arguments = hint.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
        let to_hint = |argument| match argument {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => quote!(format!(#text)),
            expression => quote!(#expression),
        };
        arguments.into_iter().map(to_hint).collect()
    } else {
        let sources = fields.iter().zip(&bindings).filter(|(field, _)| is_from(field));
        sources.map(|(_, source)| quote!(#source.hint())).collect()
    };
    let members = fields.members();
    Ok(quote! {
        #[allow(non_shorthand_field_patterns)]
        Self::#ident { #(#members: #bindings),* } => ::pvelink_model::advice::Hint::NONE #(.or(#alternatives))*,
    })
}
