//! The addresses that each MAC was last found with. They are the first thing to ask about next
//! time, which finds a guest that nothing else would. They are never an answer.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use pvelink_model::bootstrap::FOLDER;
use pvelink_model::{GuestReport, Mac};

use crate::files::{self, Durable};

/// Past this, the file starts again, so that guests long gone do not pile up.
const MAX_MACS: usize = 8192;

#[derive(Default)]
pub struct Seen(BTreeMap<Mac, Vec<IpAddr>>);

impl Seen {
    pub fn load() -> Self {
        Self(
            files::read(path())
                .ok()
                .and_then(|text| serde_json::from_str(&text).ok())
                .unwrap_or_default(),
        )
    }

    pub fn of(&self, mac: Mac) -> &[IpAddr] {
        self.0.get(&mac).map_or(&[], Vec::as_slice)
    }

    /// A failure to write costs only the hints, so it is no error.
    pub fn record(&mut self, reports: &[GuestReport]) {
        let mut is_news = false;
        if self.0.len() > MAX_MACS {
            self.0.clear();
        }
        for nic in reports.iter().flat_map(|report| &report.nics) {
            for ip in [false, true].into_iter().filter_map(|ipv6| Some(nic.primary(ipv6)?.ip)) {
                let addresses = self.0.entry(nic.mac).or_default();
                is_news |= !addresses.contains(&ip);
                addresses.retain(|old| old.is_ipv6() != ip.is_ipv6());
                addresses.push(ip);
                addresses.sort();
            }
        }
        if is_news && let Ok(json) = serde_json::to_vec(&self.0) {
            let _ = files::replace(&path(), &json, 0o600, Durable::No);
        }
    }
}

fn path() -> PathBuf {
    Path::new(FOLDER).join("seen.json")
}
