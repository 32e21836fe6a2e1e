//! Attribute names as constants, so that a misspelt name does not compile.

use pvelink_tfplugin::Path;

/// The name of an attribute or a block, and the only key by which a value can be read or written.
/// Get one from a table entry or from [`names!`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub struct AttributeName(&'static str);

impl AttributeName {
    /// Only for [`names!`] and for table entries. Nothing else checks the spelling.
    pub const fn unchecked(name: &'static str) -> Self {
        Self(name)
    }

    pub const fn lowercase<const LENGTH: usize>(name: &str) -> [u8; LENGTH] {
        let mut bytes = *name.as_bytes().first_chunk().expect("LENGTH is the name's length");
        bytes.make_ascii_lowercase();
        bytes
    }

    pub const fn as_str(self) -> &'static str {
        self.0
    }
}

impl From<AttributeName> for String {
    fn from(name: AttributeName) -> Self {
        name.0.to_owned()
    }
}

impl From<AttributeName> for Path {
    fn from(name: AttributeName) -> Self {
        name.0.into()
    }
}

/// `names! { TABLE => CLONE_ID, DISK }` declares constants for `clone_id` and `disk`, and a unit
/// test that fails unless `TABLE` has both. List only the attributes that code reads by name.
macro_rules! names {
    ($table:expr => $($name:ident),+ $(,)?) => {
        $(pub const $name: $crate::schema::AttributeName = {
            use $crate::schema::AttributeName;
            const UPPER: &str = stringify!($name);
            const LOWER: &[u8] = &AttributeName::lowercase::<{ UPPER.len() }>(UPPER);
            let Ok(name) = str::from_utf8(LOWER) else { unreachable!() };
            AttributeName::unchecked(name)
        };)+

        #[test]
        fn every_name_is_in_the_table() {
            let table = &$table;
            for name in [$($name),+] {
                assert!(table.has_anywhere(name.as_str()), "the table has no `{name}`");
            }
        }
    };
}
pub(crate) use names;
