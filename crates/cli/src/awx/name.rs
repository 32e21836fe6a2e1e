//! The name of an object in AWX, as a command-line value.

use pvelink_model::text::is_terminal_control;

#[derive(Clone)]
pub struct AwxName(pub String);

impl std::str::FromStr for AwxName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // AWX trims a name, which would then not be found again.
        let name = text.trim();
        if !(1..=512).contains(&name.chars().count()) || name.contains(is_terminal_control) {
            return Err("a name is one line of up to 512 characters");
        }
        Ok(Self(name.to_owned()))
    }
}
