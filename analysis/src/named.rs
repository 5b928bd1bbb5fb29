//! Choices that people name, on the command line, in JSON and in the viewer's addresses.

/// One of a fixed set of choices.
pub trait Named: Copy + PartialEq + 'static {
    /// Each choice, with its name and a description.
    const CHOICES: &'static [(Self, &'static str, &'static str)];

    /// As people type it.
    fn name(self) -> &'static str {
        Self::CHOICES.iter().find(|choice| choice.0 == self).map_or("", |choice| choice.1)
    }

    /// A few words on it.
    fn description(self) -> &'static str {
        Self::CHOICES.iter().find(|choice| choice.0 == self).map_or("", |choice| choice.2.trim())
    }

    /// Every choice.
    fn all() -> impl Iterator<Item = Self> {
        Self::CHOICES.iter().map(|choice| choice.0)
    }

    /// The choice with this name, in any letter case.
    fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|choice| choice.name().eq_ignore_ascii_case(name))
    }
}

/// Declares an enum that is [`Named`], and is written to JSON by its names.
macro_rules! named {
    ($(#[$outer:meta])* pub enum $type:ident { $(#[doc = $doc:literal] $(#[$default:ident])? $variant:ident = $name:literal,)* }) => {
        $(#[$outer])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $type { $(#[doc = $doc] $(#[$default])? #[serde(rename = $name)] $variant,)* }

        impl crate::Named for $type {
            const CHOICES: &'static [(Self, &'static str, &'static str)] = &[$((Self::$variant, $name, $doc)),*];
        }
    };
}
