//! The SSH hosts to pass on the way to a guest.

use std::fmt;
use std::str::FromStr;

use pvelink_connect::ssh::SshTarget;
use pvelink_model::Invalid;

const MAX_HOPS: usize = 16;

/// One or more hops, the nearest first. It is shown as `ProxyJump` takes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JumpChain(Vec<SshTarget>);

impl JumpChain {
    /// Never empty.
    pub fn hops(&self) -> &[SshTarget] {
        &self.0
    }

    /// The hops before the last, and the last.
    pub fn split_last(&self) -> (Option<Self>, &SshTarget) {
        let (last, before) = self.0.split_last().expect("a jump has a hop");
        ((!before.is_empty()).then(|| Self(before.to_vec())), last)
    }
}

impl FromStr for JumpChain {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let hops = text.split(',').map(|hop| hop.trim().parse()).collect::<Result<Vec<_>, _>>()?;
        if hops.len() > MAX_HOPS {
            return Err(Invalid::new(text, "a chain of at most 16 jump hosts"));
        }
        Ok(Self(hops))
    }
}

impl fmt::Display for JumpChain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().map(|hop| match (hop.host(), hop.port()) {
            // ssh would take the end of a bare IPv6 address for a port.
            (host, None) if host.contains(':') => {
                hop.to_string().replace(host, &format!("[{host}]"))
            }
            _ => hop.to_string(),
        });
        f.write_str(&shown.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_is_written_as_proxyjump_reads_it() {
        let jump: JumpChain =
            "ssh://ops@a:2222, me@2001:db8::1,[2001:db8::2]:22,b".parse().unwrap();
        assert_eq!(jump.to_string(), "ops@a:2222,me@[2001:db8::1],[2001:db8::2]:22,b");
        assert_eq!(jump.to_string().parse(), Ok(jump));
    }

    #[test]
    fn a_hop_cannot_be_empty_an_option_or_a_command() {
        let long = ["a"; 17].join(",");
        for bad in ["", "a,", "a,,b", "a,-oProxyCommand=x", "a b", "$(id)", "a\nHost *", &long] {
            assert!(bad.parse::<JumpChain>().is_err(), "{bad}");
        }
    }
}
