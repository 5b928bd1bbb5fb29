//! A method's name and parameter list, from its assembly's metadata.

use super::metadata::{Metadata, Table, compressed};
use crate::names::{MethodPath, Part, with_generics};

const MAX_NESTING: usize = 32;
const METHOD_NAME: usize = 3;
const METHOD_SIGNATURE: usize = 4;
const TYPE_NAME: usize = 1;
const TYPE_NAMESPACE: usize = 2;
const TYPE_FIRST_METHOD: usize = 5;

impl Metadata {
    /// The name as compiled.
    pub fn compiled_name(&self, method: u32) -> Option<String> {
        self.text(Table::METHOD_DEF, method, METHOD_NAME)
    }

    /// The name as the source has it, and the parameter list.
    pub fn source_name(&self, method: u32) -> Option<(String, String)> {
        let mut types = vec![self.owner(method)?];
        while let Some(outer) = self.enclosing_type(types[0]).filter(|_| types.len() < MAX_NESTING) {
            types.insert(0, outer);
        }
        let part = |&row: &u32| {
            // A nested type repeats the parameters of the types around it, before its own.
            let own = |arity| {
                let mut all = self.generic_parameters(row << 1);
                all.split_off(all.len().saturating_sub(arity))
            };
            Some(Part::of_type(&self.text(Table::TYPE_DEF, row, TYPE_NAME)?, own))
        };
        let path = MethodPath {
            namespace: self.text(Table::TYPE_DEF, types[0], TYPE_NAMESPACE)?,
            types: types.iter().map(part).collect::<Option<_>>()?,
            method: Part {
                name: self.compiled_name(method)?,
                generics: self.generic_parameters(method << 1 | 1),
            },
        };
        let declared = match path.state_machine_source() {
            Some(source) => self.state_machine_starter(*types.last()?, &source),
            None => Some(method).filter(|_| !path.is_generated()),
        };
        Some((path.into_csharp(), declared.and_then(|method| self.parameters(method)).unwrap_or_default()))
    }

    /// The row of its type.
    pub fn owner(&self, method: u32) -> Option<u32> {
        let position = match self.rows(Table::METHOD_PTR) {
            0 => method,
            _ => *self.rows_with(Table::METHOD_PTR, 0, method).first()?,
        };
        self.first_row_above(Table::TYPE_DEF, TYPE_FIRST_METHOD, position)?.checked_sub(1)
    }

    fn enclosing_type(&self, row: u32) -> Option<u32> {
        self.cell(Table::NESTED_CLASS, *self.rows_with(Table::NESTED_CLASS, 0, row).first()?, 1)
    }

    /// `owner` is a type's row times two, or a method's times two plus one.
    fn generic_parameters(&self, owner: u32) -> Vec<String> {
        let rows = self.rows_with(Table::GENERIC_PARAM, 2, owner).into_iter();
        rows.filter_map(|row| self.text(Table::GENERIC_PARAM, row, 3)).collect()
    }

    /// The overload of `source` whose state machine attribute names this type.
    fn state_machine_starter(&self, state_machine: u32, source: &str) -> Option<u32> {
        const MAX_METHODS: usize = 10_000;
        let outer = self.enclosing_type(state_machine).filter(|_| !source.starts_with('<'))?;
        let type_name = self.text(Table::TYPE_DEF, state_machine, TYPE_NAME)?;
        // The attribute's value ends with the type's name and a count of no named arguments.
        let value_end = [type_name.as_bytes(), &[0, 0]].concat();
        let names_it = |method: u32| {
            let mut attributes = self.rows_with(Table::CUSTOM_ATTRIBUTE, 0, method << 5).into_iter();
            attributes.any(|row| {
                self.blob(Table::CUSTOM_ATTRIBUTE, row, 2).is_some_and(|value| value.ends_with(&value_end))
            })
        };
        let first = self.cell(Table::TYPE_DEF, outer, TYPE_FIRST_METHOD)?;
        let end = self.cell(Table::TYPE_DEF, outer.checked_add(1)?, TYPE_FIRST_METHOD).unwrap_or(u32::MAX);
        let mut methods = (first..end).take(MAX_METHODS);
        methods.find(|&method| self.compiled_name(method).as_deref() == Some(source) && names_it(method))
    }

    fn parameters(&self, method: u32) -> Option<String> {
        let signature = self.blob(Table::METHOD_DEF, method, METHOD_SIGNATURE)?;
        let mut reader = Signature { metadata: self, bytes: &signature, method, depth: 0 };
        Some(format!("({})", reader.method()?.join(", ")))
    }
}

/// Reads a signature blob (ECMA-335 II.23.2) into C# type names without their namespaces.
struct Signature<'a> {
    metadata: &'a Metadata,
    bytes: &'a [u8],
    method: u32,
    depth: usize,
}

impl Signature<'_> {
    fn number(&mut self) -> Option<u32> {
        compressed(&mut self.bytes)
    }

    fn method(&mut self) -> Option<Vec<String>> {
        let is_generic = self.number()? & 0x10 != 0;
        if is_generic {
            self.number()?;
        }
        let (count, _return_type) = (self.number()?, self.next_type()?);
        (0..count).map(|_| self.next_type()).collect()
    }

    fn next_type(&mut self) -> Option<String> {
        const KEYWORDS: [&str; 14] = [
            "void", "bool", "char", "sbyte", "byte", "short", "ushort", "int", "uint", "long", "ulong",
            "float", "double", "string",
        ];
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_NESTING)?;
        let name = match self.number()? {
            element @ 0x01..=0x0e => KEYWORDS[element as usize - 1].to_owned(),
            0x0f => self.next_type()? + "*",
            0x10 => format!("ref {}", self.next_type()?),
            0x11 | 0x12 => self.named_type()?,
            0x13 => self.generic_parameter(self.metadata.owner(self.method)? << 1)?,
            0x14 => self.array()?,
            0x15 => {
                let (name, count) = (self.next_type()?, self.number()?);
                let arguments: Vec<_> = (0..count).map(|_| self.next_type()).collect::<Option<_>>()?;
                if name == "Nullable" { arguments.concat() + "?" } else { with_generics(&name, &arguments) }
            }
            0x16 => "TypedReference".to_owned(),
            0x18 => "nint".to_owned(),
            0x19 => "nuint".to_owned(),
            0x1b => with_generics("delegate*", &self.method()?),
            0x1c => "object".to_owned(),
            0x1d => self.next_type()? + "[]",
            0x1e => self.generic_parameter(self.method << 1 | 1)?,
            // A modifier, then the type that it applies to.
            0x1f | 0x20 => self.number().and_then(|_| self.next_type())?,
            _ => return None,
        };
        self.depth -= 1;
        Some(name)
    }

    fn named_type(&mut self) -> Option<String> {
        let token = self.number()?;
        let table = *[Table::TYPE_DEF, Table::TYPE_REF].get(token as usize & 3)?;
        let name = Part::of_type(&self.metadata.text(table, token >> 2, TYPE_NAME)?, |_| Vec::new()).name;
        Some(if name == "Decimal" { "decimal".to_owned() } else { name })
    }

    fn generic_parameter(&mut self, owner: u32) -> Option<String> {
        self.metadata.generic_parameters(owner).into_iter().nth(self.number()? as usize)
    }

    fn array(&mut self) -> Option<String> {
        let (element, rank) = (self.next_type()?, self.number()?);
        for _sizes_then_lower_bounds in 0..2 {
            for _ in 0..self.number()? {
                self.number()?;
            }
        }
        Some(format!("{element}[{}]", ",".repeat((rank as usize).clamp(1, MAX_NESTING) - 1)))
    }
}
