//! Handing guests, and a way through a jump host, to AWX.
//!
//! [`sync`] reads AWX, decides, tries the route, and only then writes. It keeps nothing of its own:
//! what is ours, and each host key, is recorded in AWX, so any machine can run it.

mod apply;
mod client;
mod cluster;
mod contents;
mod controller;
mod credential_type;
mod error;
mod jump;
mod key;
mod known_hosts;
mod kubernetes;
mod pairing;
mod plan;
mod push;
mod reach;
mod record;
mod refusal;
mod route;
mod scout;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use pvelink_connect::ssh::SshTarget;
use pvelink_model::HostKey;
use pvelink_model::text::excerpt;

use self::apply::Applier;
pub use self::client::Client;
pub use self::cluster::Cluster;
use self::contents::Contents;
pub use self::controller::Controller;
pub use self::error::Error;
pub use self::jump::{JumpHost, Targets};
pub use self::key::{JumpKey, KeySource};
use self::known_hosts::KnownHosts;
pub use self::kubernetes::{ContainerGroup, Label};
use self::plan::Change;
pub use self::push::Guests;
use self::push::Push;
use self::reach::Reach;
use self::route::Route;
use self::survey::Survey;

pub struct Wish {
    pub organization: Option<String>,
    /// The inventory that guests go to. Without guests, it is only read.
    pub inventory: Option<String>,
    /// Whether the guests may take the place of another cluster's there.
    pub replace_cluster: bool,
    pub jump: Option<JumpWish>,
    pub dry_run: bool,
}

pub struct JumpWish {
    pub host: JumpHost,
    pub key: KeySource,
    /// If given, the jump host must have this key, whatever the credential says.
    pub host_key: Option<HostKey>,
    pub credential: String,
    /// `None` keeps the credential's, which at first is every host.
    pub targets: Option<Targets>,
    /// Hosts behind the jump host that no inventory names.
    pub hosts: Vec<SshTarget>,
    pub job_templates: BTreeSet<String>,
    /// The hosts whose keys may have changed.
    pub accept_new_keys: Vec<String>,
    pub container_group: Option<ContainerGroup>,
}

pub trait Report {
    /// What is under way. It need not be kept.
    fn progress(&self, text: &str);
    fn note(&self, text: &str);
    fn warning(&self, text: &str);
    /// A change, once it is made. In a dry run, one that would be.
    fn change(&self, text: &str);
    /// The manifest of the Kubernetes Secret.
    fn secret(&self, text: &str) -> std::io::Result<()>;
}

/// Returns whether anything had to change. After any failure, running it again does the rest.
pub async fn sync(
    awx: &Client,
    wish: &Wish,
    guests: Option<&Guests<'_>>,
    report: &dyn Report,
) -> Result<bool, Error> {
    report.progress("reading AWX");
    let survey = Survey::take(awx, wish).await?;
    let known = survey.credential.as_ref().map(|it| KnownHosts::parse(it.input("known_hosts")));
    let known = known.unwrap_or_default();
    let (mut changes, contents) = plan_inventory(wish, &survey, guests, &known, report)?;

    let mut key = None;
    if let Some(jump) = &wish.jump {
        let (inventory, mut warnings) = (wish.inventory.as_deref(), Vec::new());
        changes.extend(plan::templates(&survey, guests.and(inventory), &mut warnings)?);
        if let Some(group) = &jump.container_group {
            changes.extend(plan::container_group(group, inventory, &survey, &mut warnings)?);
        }
        let others = survey.other_inventories.iter().map(|it| (it.name.as_str(), &it.contents));
        let reach =
            reach(jump, inventory.map(|it| (it, &contents)).into_iter().chain(others), guests)?;
        warnings.iter().chain(&reach.warnings).for_each(|warning| report.warning(warning));

        let (jump_key, first) = prove(jump, &survey, &reach, known, wish.dry_run, report).await?;
        if awx.is_in_clear() && !first.is_empty() {
            report.warning(
                "the jump key travels to AWX in clear\nfix: use https:// in CONTROLLER_HOST",
            );
        }
        // A host must not name a key that the credential does not have yet.
        changes.splice(..0, first);
        key = Some(jump_key);
    }

    let mut applier = Applier::new(awx, &survey, key.as_ref(), report);
    for change in &changes {
        if !wish.dry_run {
            report.progress("writing to AWX");
            applier.apply(change).await?;
        }
        report.change(&change.to_string());
    }
    Ok(!changes.is_empty())
}

/// The changes to the inventory, and what it holds after them.
fn plan_inventory(
    wish: &Wish,
    survey: &Survey,
    guests: Option<&Guests>,
    known: &KnownHosts,
    report: &dyn Report,
) -> Result<(Vec<Change>, Contents), Error> {
    let Some(name) = wish.inventory.clone() else { return Ok(Default::default()) };
    let old = survey.inventory.as_ref();
    let before = old.map(|it| it.contents.clone());
    let Some(guests) = guests else {
        let fix = "check the name, whose letter case counts, and --organization".to_owned();
        return Ok((Vec::new(), before.ok_or(Error::Missing { kind: "inventory", name, fix })?));
    };
    if let Some(kind) = old.map(|it| excerpt(&it.kind)).filter(|kind| !kind.is_empty()) {
        let what =
            format!("'{}' is a {kind} inventory, and holds no hosts of its own", excerpt(&name));
        return Err(Error::InTheWay { what, fix: "give --inventory another name" });
    }
    let before = before.unwrap_or_default();
    if !wish.replace_cluster && guests.cluster.is_stranger_to(&before) {
        return Err(Error::InTheWay {
            what: format!(
                "the inventory '{}' holds the guests of another cluster, which this would remove",
                excerpt(&name)
            ),
            fix: "give each cluster an --inventory of its own; if this one has taken the other's place, as after a reinstall, add --replace-cluster",
        });
    }
    let push = Push::plan(guests, &before, wish.jump.as_ref().map(|_| known));
    push.warnings.iter().for_each(|warning| report.warning(warning));
    let made = old.is_none().then_some(Change::AddInventory(name));
    Ok((
        made.into_iter().chain(push.edits.into_iter().map(Change::Inventory)).collect(),
        push.after,
    ))
}

fn reach<'a>(
    jump: &JumpWish,
    inventories: impl Iterator<Item = (&'a str, &'a Contents)>,
    guests: Option<&Guests>,
) -> Result<Reach, Error> {
    let mut reach = Reach::default();
    for host in &jump.hosts {
        reach.add_host(host).map_err(|why| Error::Usage(format!("--host: {why}")))?;
    }
    for (name, contents) in inventories {
        reach.add_inventory(name, contents, guests.map(|it| it.inventory));
    }
    let labels = || reach.destinations.iter().map(|it| it.label.as_str()).chain([jump::ALIAS]);
    let is_unknown = |name: &&String| !labels().any(|label| label.eq_ignore_ascii_case(name));
    if let Some(name) = jump.accept_new_keys.iter().find(is_unknown) {
        return Err(Error::Usage(format!(
            "--accept-new-key: '{}' is not among the hosts that can be tried now\n\
             fix: give its name in the inventory, or pvelink-jump for the jump host",
            excerpt(name)
        )));
    }
    if guests.is_none() && reach.destinations.is_empty() {
        reach.warnings.push(
            "no host key is collected beyond the jump host, and jobs fail on a host that has none\n\
             fix: name hosts with --host, --inventory or a --job-template that has an inventory"
                .to_owned(),
        );
    }
    Ok(reach)
}

/// Tries the route. Returns the key that passed, and the changes that give it to jobs.
async fn prove(
    jump: &JumpWish,
    survey: &Survey,
    reach: &Reach,
    mut known: KnownHosts,
    dry_run: bool,
    report: &dyn Report,
) -> Result<(JumpKey, Vec<Change>), Error> {
    let kept = survey.credential.as_ref().map(|it| it.input("targets")).filter(|it| !it.is_empty());
    let targets = match &jump.targets {
        Some(targets) => targets.clone(),
        None => kept.unwrap_or("*").parse().map_err(|why| Error::InTheWay {
            what: format!("in the credential, {why}"),
            fix: "replace it with --targets",
        })?,
    };
    let new_file = jump.key.missing_file().filter(|_| matches!(jump.key, KeySource::Own(_)));
    let key = match new_file {
        None => jump.key.read().await?,
        Some(file) if survey.credential.is_some() => {
            return Err(Error::Key {
                place: excerpt(&file.to_string_lossy()),
                why: "there is none, and AWX does not give back the credential's".to_owned(),
                fix: "name that key with --jump-key, or make another with `pvelink awx key`",
            });
        }
        Some(file) => {
            let key = JumpKey::generate((!dry_run).then_some(file)).await?;
            report.change(&format!("+ jump key {}", file.display()));
            key
        }
    };
    let route = Route {
        wish: jump,
        key: &key,
        targets: &targets,
        destinations: &reach.destinations,
        report,
    };
    if new_file.is_some() && dry_run {
        report.note("The route was not tried, since there is no jump key yet.");
    } else {
        route.check(&mut known).await?;
    }
    known.keep(&reach.needed);
    known.jump_key = Some(key.fingerprint());

    // First, because a pod that names a Secret which is not there waits for two hours.
    if let Some(group) = jump.container_group.as_ref().filter(|_| !dry_run) {
        let secret = group.secret(&jump.host, &targets, key.text(), &known.to_string());
        report.secret(&secret).map_err(|cause| Error::Io("print the Secret", cause))?;
    }
    let changes = plan::credential(jump, survey, &targets, &known);
    Ok((key, changes))
}
