//! The snippet that installs the guest agent, and its name.

use pvelink_model::snippet::SnippetName;

use super::Snippets;

/// Vendor data that installs the guest agent. Debian's family and Red Hat's give the package and
/// the service the same name, and on later boots start it when they see its port.
pub const AGENT: &str = "\
#cloud-config
packages:
  - qemu-guest-agent
runcmd:
  - [systemctl, start, --no-block, qemu-guest-agent]
";

const STEM: &str = "pvelink-agent";

impl Snippets {
    /// The name for [`AGENT`]. Each service account has its own, since whoever can edit a snippet
    /// is root in the guests that use it.
    pub fn agent_name(&self) -> SnippetName {
        let account = self.owner().map(|owner| format!("-{:.64}", owner.as_str()));
        let name = format!("{STEM}{}.yml", account.unwrap_or_default());
        name.parse().expect("a service account's name fits into a snippet's")
    }
}

/// Whether `cicustom` names the agent's snippet, of any service account, and nothing else.
pub fn is_only_agent(cicustom: &str) -> bool {
    let name = cicustom.strip_prefix("vendor=").and_then(|id| id.split_once(":snippets/"));
    let account = name.and_then(|(_, name)| name.strip_prefix(STEM)?.strip_suffix(".yml"));
    account.is_some_and(|it| it.is_empty() || it.starts_with('-')) && !cicustom.contains(',')
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_agents_snippet_is_told_from_one_with_a_like_name() {
        let names =
            ["agent.yml", "agent-ci.yml", "agents.yml", "agent-a.yml,user=a:snippets/b.yml"];
        let is_it = |name| super::is_only_agent(&format!("vendor=a:snippets/pvelink-{name}"));
        assert_eq!(names.map(is_it), [true, true, false, false]);
    }
}
