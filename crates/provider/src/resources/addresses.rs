//! The data source `proxmox_addresses`.

use std::fmt::{Display, Write};
use std::str::FromStr;
use std::time::Duration;

use pvelink_cluster::addresses::{self, DEFAULT_WAIT, FindRequest, parse_wait};
use pvelink_model::text::listed;
use pvelink_model::{GuestPattern, GuestReport, Problem, Question, Selector, Vmid};
use pvelink_tfplugin::{Attribute, Block, Call, DataSource, Diagnostic, Mode, Type, Value};

use super::access;
use crate::{Context, wording};

pub struct Addresses(pub Context);

impl DataSource for Addresses {
    fn schema(&self) -> Block {
        use Type::{Bool, Number, String};
        let given = |kind, description| Attribute::new(kind, Mode::Optional, description);
        let found = |kind, description| Attribute::new(kind, Mode::Computed, description);
        access::with_login(Block::new("The addresses of VMs and containers, whoever manages them. With no `vmids`, `names`, `tags` or `pool`, those of every guest. It is an error for any of these to match nothing."))
            .attribute("vmids", given(Type::list(Number), "Guests by vmid. An empty list selects none."))
            .attribute("names", given(Type::list(String), "Guests by name, glob (`web-*`) or range (`200-208`), beside those of `vmids`."))
            .attribute("tags", given(Type::list(String), "Only guests that have all of these tags."))
            .attribute("pool", given(String, "Only guests in this pool."))
            .attribute("nic", given(String, "The NIC whose address is wanted, such as `net1`. By default, the lowest that is connected."))
            .attribute("ipv6", given(Bool, "Put IPv6 addresses in `addresses`, and wait for those. Default: false."))
            .attribute("strict", given(Bool, "Accept only an address that a lease or the guest's config names, never a possible VIP. Default: false."))
            .attribute("wait", given(String, "Keep asking for up to this long, such as `2m`. A missing address is then an error, and otherwise a warning."))
            .attribute("wait_port", given(Number, "Also wait until this TCP port accepts connections, for 2m unless `wait` is set."))
            .attribute("addresses", found(Type::map(String), "The address of each guest that has one, by vmid."))
            .attribute("guests", found(Type::map(guest_type()), "Every selected guest with every NIC, by vmid, in the shape of `pvelink ip --format json`."))
    }

    fn validate(&self, config: &Value, call: &Call) {
        call.check(request(config));
    }

    async fn read(&self, mut config: Value, call: &Call) -> Result<Value, Diagnostic> {
        let mut request = request(&config)?;
        request.question = self.0.question(request.question)?;
        // A list made from no resources must not turn into every guest.
        let is_listed = !config["vmids"].is_null() || !config["names"].is_null();
        let reports = if is_listed && request.selector.patterns.is_empty() {
            Vec::new()
        } else {
            let sources = access::sources(&self.0, &config).await?;
            addresses::find(&sources, &request, |_| {}).await.map_err(wording::error)?
        };
        explain(&reports, request.wait, call)?;

        let vmid = |report: &GuestReport| report.guest.vmid.to_string();
        let ipv6 = request.question.ipv6;
        let address =
            |report: &GuestReport| Some((vmid(report), report.address(ipv6)?.to_string().into()));
        config.set("addresses", Value::object(reports.iter().filter_map(address)));
        config.set("guests", Value::object(reports.iter().map(|it| (vmid(it), guest(it)))));
        Ok(config)
    }
}

/// What is still unknown counts as unset.
fn request(config: &Value) -> Result<FindRequest, Diagnostic> {
    let mut patterns: Vec<GuestPattern> = all(config, "vmids", |text| {
        text.parse::<Vmid>()?;
        text.parse()
    })?;
    patterns.extend(all(config, "names", GuestPattern::from_str)?);
    if config["tags"] == Value::List(Vec::new()) {
        let message = "`tags` is empty\nfix: leave it out to select guests whatever their tags";
        return Err(Diagnostic::error(message).at("tags"));
    }
    let selector = Selector {
        patterns,
        tags: all(config, "tags", String::from_str)?,
        pool: all(config, "pool", str::parse)?.pop(),
    };
    let port = |text: &str| text.parse().ok().filter(|port| *port > 0).ok_or("give 1 to 65535");
    let question = Question {
        nic: all(config, "nic", str::parse)?.pop(),
        ipv6: config["ipv6"].as_bool().unwrap_or_default(),
        port: all(config, "wait_port", port)?.pop(),
        ..Question::default()
    };
    let wait = all(config, "wait", parse_wait)?.pop();
    let wait = wait.or(question.port.and_then(|_| parse_wait(DEFAULT_WAIT).ok()));
    let strict = config["strict"].as_bool().unwrap_or_default();
    Ok(FindRequest { selector, question, wait, strict, ..FindRequest::default() })
}

/// Parses an argument, or each item of a list.
fn all<T, Why: Display>(
    config: &Value,
    name: &str,
    parse: impl Fn(&str) -> Result<T, Why>,
) -> Result<Vec<T>, Diagnostic> {
    let items = match &config[name] {
        Value::Null => &[],
        Value::List(items) => &items[..],
        one => std::slice::from_ref(one),
    };
    let parsed = |item: &Value| match Type::String.conform(item.clone()).as_str() {
        Some(text) => parse(text.trim()).map_err(|why| format!("`{name}`: {why}")),
        None => Err(format!("`{name}` holds a null\nfix: wrap the list in compact()")),
    };
    let known = items.iter().filter(|item| !item.is_unknown());
    known.map(parsed).collect::<Result<_, _>>().map_err(|why| Diagnostic::error(why).at(name))
}

fn explain(reports: &[GuestReport], wait: Option<Duration>, call: &Call) -> Result<(), Diagnostic> {
    for (mac, vmids) in addresses::shared_macs(reports) {
        call.report(Diagnostic::warning(format!(
            "guests {} share the MAC {mac}, so their traffic gets mixed up\nfix: give each its own",
            listed(vmids)
        )));
    }
    let (mut missing, mut reasons) = (Vec::new(), String::new());
    for cause in addresses::group_problems(reports) {
        let Problem { code, message, .. } = &cause.problem;
        let _ = write!(reasons, "\n{}: {code}: {message}", cause.labels());
        missing.extend(cause.guests.iter().map(|guest| guest.vmid));
    }
    let summary = match &missing[..] {
        [] => return Ok(()),
        [vmid] => format!("guest {vmid} has no address"),
        _ => format!("{} guests have no address", missing.len()),
    };
    if let Some(wait) = wait {
        let limit = humantime::format_duration(wait);
        return Err(wording::error(format!("{summary} within {limit}{reasons}")));
    }
    call.report(wording::warning(summary + &reasons));
    Ok(())
}

fn guest_type() -> Type {
    let object = |strings: &[&'static str], others: Vec<(&'static str, Type)>| {
        Type::object(strings.iter().map(|name| (*name, Type::String)).chain(others))
    };
    let address = object(&["ip", "source", "primary"], vec![("verified", Type::Bool)]);
    let nic = vec![("vlan", Type::Number), ("addresses", Type::list(address))];
    let others = vec![
        ("vmid", Type::Number),
        ("tags", Type::list(Type::String)),
        ("problem", object(&["code", "message"], Vec::new())),
        ("nics", Type::list(object(&["id", "mac", "bridge"], nic))),
    ];
    object(&["name", "type", "node", "pool", "status", "ipv4", "ipv6"], others)
}

/// The schema keeps the fields that [`guest_type`] names.
fn guest(report: &GuestReport) -> Value {
    serde_json::to_value(report).expect("a report is JSON").into()
}
