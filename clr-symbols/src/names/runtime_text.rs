//! Parses the names that runtimes print in events and perf maps. They are the fallback for
//! methods whose metadata is out of reach, so generic parameters get stand-in names.

use clrscope_snapshot::{FunctionKind, Tier};

use super::{MethodPath, Part};
use crate::place::Name;

/// The type that CoreCLR reports for a method that has none.
const DYNAMIC_CLASS: &str = "dynamicClass";

/// `text` without anything between `open` and `close`.
fn outside(text: &str, open: char, close: char) -> String {
    let mut depth = 0;
    let keep = |&character: &char| {
        depth += i32::from(character == open);
        let keep = depth <= 0;
        depth -= i32::from(character == close);
        keep
    };
    text.chars().filter(keep).collect()
}

fn stand_in_generics(arity: usize) -> Vec<String> {
    if arity == 1 { vec!["T".to_owned()] } else { (1..=arity).map(|number| format!("T{number}")).collect() }
}

fn keyword(word: &str) -> &str {
    match word {
        "int8" => "sbyte",
        "uint8" => "byte",
        "int16" => "short",
        "uint16" => "ushort",
        "int32" => "int",
        "uint32" => "uint",
        "int64" => "long",
        "uint64" => "ulong",
        "wchar" => "char",
        "float32" => "float",
        "float64" => "double",
        "String" => "string",
        "Object" => "object",
        other => other,
    }
}

/// `(int32,class [System.Runtime]System.Uri)` becomes `(int, Uri)`. Empty if it cannot be told.
fn parameters(signature: &str) -> String {
    let Some(open) = signature.rfind('(').filter(|_| !signature.contains(['!', '&'])) else {
        return String::new();
    };
    let list = signature[open..].replace("unsigned int", "uint").replace("native ", "n").replace("[]", "{}");
    let mut spelled = String::new();
    for token in outside(&list, '[', ']').split_inclusive(['(', ')', '<', '>', ',', '{', '}', '*']) {
        let word = token.trim_end_matches(['(', ')', '<', '>', ',', '{', '}', '*']);
        let simple = word.rsplit([' ', '.', '/', '+']).next().unwrap_or_default();
        spelled += keyword(simple.split('`').next().unwrap_or_default());
        spelled += &token[word.len()..];
    }
    spelled.replace("{}", "[]").replace(',', ", ")
}

/// Whether a dynamic method is one that the runtime made for itself, and keeps.
pub fn is_il_stub(name: &str) -> bool {
    name.starts_with("IL_STUB_")
}

/// The name of a method that has no type, such as a `DynamicMethod` or an interop stub.
pub fn dynamic(name: &str) -> Name {
    Name::new(name, if is_il_stub(name) { FunctionKind::Stub } else { FunctionKind::Managed })
}

/// Takes ``Orders.Cache`1+Entry[System.Int32]``, `Get` and `instance void (int32)`.
pub fn method(type_name: &str, name: &str, signature: &str) -> Name {
    if type_name == DYNAMIC_CLASS || type_name.is_empty() {
        return dynamic(name);
    }
    let type_name = outside(type_name, '[', ']');
    let mut types: Vec<&str> = type_name.split(['+', '/']).collect();
    let namespace;
    (namespace, types[0]) = types[0].rsplit_once('.').unwrap_or(("", types[0]));
    let path = MethodPath {
        namespace: namespace.to_owned(),
        types: types.iter().map(|name| Part::of_type(name, stand_in_generics)).collect(),
        method: Part { name: name.to_owned(), generics: Vec::new() },
    };
    let parameters = if path.is_generated() { String::new() } else { parameters(signature) };
    Name { parameters, ..Name::new(path.into_csharp(), FunctionKind::Managed) }
}

/// The name and tier in a perf map or jitdump entry.
pub fn listed(entry: &str) -> (Name, Tier) {
    let stub = || (Name::stub(), Tier::Unknown);
    if entry.starts_with("stub") {
        return stub();
    }
    clr_entry(entry).or_else(|| Some((mono_entry(entry)?, Tier::Unknown))).unwrap_or_else(stub)
}

/// `instance void [Assembly] Type::Method(int32)[OptimizedTier1]`
fn clr_entry(entry: &str) -> Option<(Name, Tier)> {
    let (owner, rest) = entry.rsplit_once("::")?;
    let (name, (signature, tier)) = (&rest[..rest.find('(')?], rest.rsplit_once(')')?);
    let owner = owner.rsplit_once("] ").map_or(owner, |(_, owner)| owner);
    let tier = match tier.trim_matches(['[', ']']) {
        "PreJIT" | "ReadyToRun" => Tier::ReadyToRun,
        "MinOptJitted" => Tier::MinOpts,
        "QuickJitted" | "Tier0" | "InstrumentedTier" => Tier::Tier0,
        "OptimizedTier1" | "Tier1" | "InstrumentedTierOptimized" => Tier::Tier1,
        "OptimizedTier1OSR" => Tier::Osr,
        "Optimized" => Tier::FullOpts,
        _ => Tier::Unknown,
    };
    let owner =
        if owner.contains(DYNAMIC_CLASS) || owner.contains("ILStubClass") { DYNAMIC_CLASS } else { owner };
    Some((method(owner, name, &format!("{signature})")), tier))
}

/// `Namespace.Type/Nested:Method (int,string)`, perhaps after `(wrapper kind) `.
fn mono_entry(entry: &str) -> Option<Name> {
    let unwrapped = entry.strip_prefix("(wrapper ").and_then(|rest| Some(rest.split_once(") ")?.1));
    let (qualified, signature) = unwrapped.unwrap_or(entry).split_once(" (")?;
    let (owner, name) = qualified.split_once(':')?;
    // Mono prints type arguments after the arity, as in ``List`1<int>``.
    let owner = match owner.split_once('`') {
        Some((head, rest)) if !rest.contains("/<") => format!("{head}`{}", outside(rest, '<', '>')),
        _ => owner.to_owned(),
    };
    let mut name = method(&owner, name, &format!("({signature}"));
    if unwrapped.is_some() {
        name.kind = FunctionKind::Stub;
    }
    Some(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn compiler_generated_methods_read_as_their_source() {
        for (type_name, name, expected) in [
            ("Orders.Repository", "Load", "Orders.Repository.Load"),
            ("Orders.Repository", ".ctor", "Orders.Repository..ctor"),
            (
                "Orders.Cache`1+Entry`2[System.Int32,System.__Canon]",
                "Get",
                "Orders.Cache<T>.Entry<T1, T2>.Get",
            ),
            ("A.B+<SaveAsync>d__4", "MoveNext", "A.B.SaveAsync"),
            (
                "A.B+<Items>d__4`1[System.Int32]",
                "System.IDisposable.Dispose",
                "A.B.Items<T>.IDisposable.Dispose",
            ),
            ("A.B+<A-IStore-Flush>d__1", "MoveNext", "A.B.IStore.Flush"),
            ("A.B+<>c", "<Run>b__0_1", "A.B.Run [lambda]"),
            ("A.B+<>c__DisplayClass1_0+<<Run>b__0>d", "MoveNext", "A.B.Run [lambda]"),
            ("A.B", "<Run>g__Helper|2_0", "A.B.Run.Helper"),
            ("A.B+<>c", ".cctor", "A.B.[closure]..cctor"),
            ("Program+<<Main>$>d__0", "MoveNext", "Program.Main"),
            ("Program+<>c", "<<Main>$>b__0_0", "Program.Main [lambda]"),
            ("A.<File>F0AB12__Local", "Run", "A.Local.Run"),
            (
                "A.B",
                "System.Collections.Generic.IEnumerable<A.C>.GetEnumerator",
                "A.B.IEnumerable<A.C>.GetEnumerator",
            ),
            ("dynamicClass", "lambda_method1", "lambda_method1"),
        ] {
            assert_eq!(method(type_name, name, "").name, expected);
        }
    }

    #[test]
    fn perf_map_entries_of_both_runtimes_are_read() {
        let read = |entry| {
            let (name, tier) = listed(entry);
            (name.name + &name.parameters, tier)
        };
        let clr = "instance class [System.Runtime]System.Uri[] [App] A.Cache`1[System.__Canon]::Get(\
                   uint64,class [System.Collections]System.Collections.Generic.List`1<int32[]>)[OptimizedTier1]";
        assert_eq!(read(clr), ("A.Cache<T>.Get(ulong, List<int[]>)".into(), Tier::Tier1));
        assert_eq!(read("A.Cache`1<int>:Get (ulong,string)").0, "A.Cache<T>.Get(ulong, string)");
        assert_eq!(read("stub<3> GenerateResolveStub<GenerateResolveStub>").0, "[runtime stub]");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_gives_a_name_of_bounded_size(text in r"[<>\[\]()`+/:. 1abdg_|é-]{0,40}") {
            prop_assert!(listed(&text).0.name.len() < 2000);
            prop_assert!(method(&text, &text, &text).name.len() < 4000);
        }
    }
}
