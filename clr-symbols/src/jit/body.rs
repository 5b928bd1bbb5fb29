//! One body of generated code, read in full the first time that a sample lands in it.

use std::ops::Range;
use std::rc::Rc;

use clrscope_snapshot::Tier;
use diagnostics_ipc::events;

use super::Context;
use super::modules::Modules;
use crate::assembly::Assembly;
use crate::il_map::{IlMap, InlineMap};
use crate::names::runtime_text;
use crate::place::{CodeAddress, Name, Place, Symbol};
use crate::runtime::{CodeHeader, Found, MethodRef};
use crate::unwind::{Rule, instructions, windows};

const METHOD_ROW_MASK: u32 = 0x00ff_ffff;

enum Identity {
    Row(Rc<Assembly>, u32),
    Named(Rc<Name>),
}

impl Identity {
    fn of(method: MethodRef, modules: &mut Modules, context: &Context) -> Option<Self> {
        Some(match method {
            MethodRef::Defined { module, row } => Self::Row(modules.assembly(module, row, context)?, row),
            MethodRef::Dynamic(name) => Self::Named(runtime_text::dynamic(&name).into()),
        })
    }

    fn symbol(&self, il_offset: Option<u32>, context: &Context) -> Option<Symbol> {
        match self {
            Self::Row(assembly, row) => assembly.symbol(*row, il_offset, context.target),
            Self::Named(name) => Some(name.clone().into()),
        }
    }
}

pub struct Body {
    range: Range<u64>,
    tier: Tier,
    identity: Identity,
    header: Option<CodeHeader>,
    il_map: Option<IlMap>,
    inline_map: Option<InlineMap>,
    /// Whether its addresses may come to hold other code.
    is_freeable: bool,
}

impl Body {
    fn new(
        range: Range<u64>,
        tier: Tier,
        identity: Identity,
        header: Option<CodeHeader>,
        context: &Context,
    ) -> Self {
        let header = header.filter(|header| header.end() <= range.end);
        let debug_info =
            header.as_ref().zip(context.runtime).and_then(|(header, runtime)| runtime.debug_info(header));
        let (il_map, inline_map) = debug_info.unwrap_or_default();
        Self { range, tier, identity, header, il_map, inline_map, is_freeable: true }
    }

    /// `is_freed` says that the code's memory now holds something else.
    pub fn from_event(
        method: &events::Method,
        is_freed: bool,
        modules: &mut Modules,
        context: &Context,
    ) -> Self {
        const TIERS: [Tier; 8] = [
            Tier::Unknown,
            Tier::MinOpts,
            Tier::FullOpts,
            Tier::Tier0,
            Tier::Tier1,
            Tier::Osr,
            Tier::Tier0,
            Tier::Tier1,
        ];
        let row = method.token & METHOD_ROW_MASK;
        let assembly =
            (row != 0 && !method.is_dynamic()).then(|| modules.assembly(method.module, row, context));
        let identity = match assembly.flatten().filter(|assembly| assembly.has_method(row, &method.name)) {
            Some(assembly) => Identity::Row(assembly, row),
            None if method.name.is_empty() => {
                Identity::Named(Name::unknown("its assembly's metadata cannot be read").into())
            }
            None => Identity::Named(
                runtime_text::method(&method.type_name, &method.name, &method.signature).into(),
            ),
        };
        let header =
            context.runtime.filter(|_| !is_freed).and_then(|runtime| runtime.code_header(method.start));
        let (range, tier) = (super::range_of(method), TIERS[method.optimization_tier() as usize]);
        let header = header.filter(|header| header.method_desc == method.id);
        let indexed = context.runtime.and_then(|runtime| runtime.find(method.start));
        let is_permanent = matches!(indexed, Some(Found::Code { is_collectible: false, .. }))
            && (!method.is_dynamic() || runtime_text::is_il_stub(&method.name));
        Self { is_freeable: !is_permanent, ..Self::new(range, tier, identity, header, context) }
    }

    pub fn from_memory(
        start: u64,
        header: CodeHeader,
        method: MethodRef,
        is_freeable: bool,
        modules: &mut Modules,
        context: &Context,
    ) -> Self {
        let identity = Identity::of(method, modules, context).unwrap_or_else(|| {
            Identity::Named(Name::unknown("its assembly's metadata cannot be read").into())
        });
        let is_debug_build = matches!(&identity, Identity::Row(assembly, _) if assembly.is_debug_build());
        let tier = is_debug_build.then_some(Tier::MinOpts).or_else(|| context.runtime?.tier(&header, start));
        Self {
            is_freeable,
            ..Self::new(start..header.end(), tier.unwrap_or(Tier::Unknown), identity, Some(header), context)
        }
    }

    pub fn from_list(range: Range<u64>, entry: &str, context: &Context) -> Self {
        let (name, tier) = runtime_text::listed(entry);
        let header = context.runtime.and_then(|runtime| runtime.code_header(range.start));
        Self::new(range, tier, Identity::Named(name.into()), header, context)
    }

    pub fn locate(&self, at: CodeAddress, is_freed: bool, modules: &mut Modules, context: &Context) -> Place {
        let offset = (at.instruction() - self.range.start) as u32;
        let (call_offset, inlined) = self.inlined_at(offset, modules, context).unwrap_or_default();
        let il_offset = call_offset.or_else(|| self.il_map.as_ref()?.il_offset(offset));
        let symbol = self.identity.symbol(il_offset, context);
        let symbol = symbol.unwrap_or_else(|| Name::unknown("its assembly's metadata cannot be read").into());
        let mut functions = self.header.iter().flat_map(|header| &header.functions);
        let function = functions.find(|(range, _)| range.contains(&at.instruction()));
        let code = context.memory;
        let rule = match function {
            _ if is_freed => None,
            Some((range, record)) => {
                windows::rule(&code.skip(*record), code, range.clone(), at.value, at.is_return)
            }
            None => Some(instructions::rule(code, at.value, at.is_return, Some(&self.range))),
        };
        Place {
            inlined,
            tier: self.tier,
            provisional: self.is_freeable,
            in_handler: function.is_some_and(|(range, _)| range.start != self.range.start),
            plausible: is_freed || !at.is_return || instructions::follows_call(code, at.value) != Some(false),
            ..Place::new(symbol, at.value - self.range.start, rule.unwrap_or(Rule::Unknown))
        }
    }

    /// This method's own IL offset and the methods inlined there, if there are any and all can be named.
    fn inlined_at(
        &self,
        offset: u32,
        modules: &mut Modules,
        context: &Context,
    ) -> Option<(Option<u32>, Vec<Symbol>)> {
        let methods = self.inline_map.as_ref()?.methods_at(offset).filter(|methods| methods.len() > 1)?;
        let symbol = |&(method_desc, il_offset)| {
            Identity::of(context.runtime?.method(method_desc)?, modules, context)?.symbol(il_offset, context)
        };
        Some((methods[0].1, methods[1..].iter().map(symbol).collect::<Option<_>>()?))
    }
}
