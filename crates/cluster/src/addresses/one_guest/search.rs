//! How long to wait for one guest's addresses, and which recorded addresses a refresh keeps.

use std::net::IpAddr;
use std::time::Duration;

use pvelink_model::{GuestReport, NicId, ProblemCode, Question};
use tokio::time::{Instant, sleep};

use super::notice::AddressNotice;
use super::options::{AddressOptions, FamilyPlan};
use super::query::{GuestQuery, QueryResult, SearchContext};
use crate::addresses::watch::Watch;
use crate::guest::GuestState;

/// How long a guest that has moved to another network gets to give up its old address.
const RENEWAL_TIME: Duration = Duration::from_secs(10);
/// How often it is asked during that time.
const RENEWAL_POLL: Duration = Duration::from_millis(250);

/// A guest's IPv4 address, and then its IPv6 address.
pub type AddressPair = [Option<IpAddr>; 2];

/// A search for the addresses of one VM or container.
pub struct GuestSearch<'a, C> {
    guest: &'a GuestState,
    options: AddressOptions,
    query: GuestQuery<'a, C>,
}

impl<'a, C: SearchContext> GuestSearch<'a, C> {
    pub fn new(context: &'a C, guest: &'a GuestState, options: AddressOptions) -> Self {
        Self { guest, options, query: GuestQuery::new(context, guest, options.strict) }
    }

    /// The NIC whose addresses are searched for: the lowest-numbered one that is connected.
    pub fn nic(&self) -> Option<NicId> {
        self.query.first_nic()
    }

    /// For a guest that is about to be started. A failure is left for [`Self::wait`] to report.
    pub(super) async fn listen(&self) -> Vec<Watch> {
        let mut watches = Vec::new();
        for question in self.options.awaited(self.guest) {
            watches.extend(self.query.begin_watch(question, self.options.timeout).await);
        }
        watches
    }

    /// For a guest that has just been created or changed. It waits only if a source can answer.
    ///
    /// If [`Self::nic`] has moved to another bridge or VLAN, `stale` has its addresses from before.
    /// `watches` are those that began before the guest's start.
    pub async fn wait(
        &self,
        stale: AddressPair,
        mut watches: Vec<Watch>,
        notify: impl Fn(AddressNotice),
    ) -> AddressPair {
        let end = Instant::now() + self.options.timeout;
        let awaited = self.options.awaited(self.guest);
        let mut found = [None; 2];
        for FamilyPlan { ipv6, configured, is_likely, .. } in self.families() {
            let index = usize::from(ipv6);
            found[index] = if let Some(question) = awaited.iter().find(|it| it.ipv6 == ipv6) {
                let stale = stale[index].filter(|_| configured.is_none());
                let watch = watches.extract_if(.., |watch| watch.question().ipv6 == ipv6).next();
                let result = self.wait_until(end, question, stale, watch).await;
                let address = result.address(ipv6);
                match address {
                    Some(ip) if address == stale => notify(AddressNotice::KeptOnNewNetwork(ip)),
                    Some(_) => {}
                    None if configured.is_some()
                        || result.code() == Some(ProblemCode::PortClosed) =>
                    {
                        notify(AddressNotice::PortClosed(result.reason()));
                    }
                    None => notify(AddressNotice::Missing { ipv6, why: result.reason() }),
                }
                configured.or(address)
            } else if configured.is_none() && is_likely && found[0].is_some() {
                self.query.ask_once(ipv6, &[], false).await.address(ipv6)
            } else {
                configured
            };
        }
        found
    }

    /// A guest answers on its `stale` address until it notices that its network has changed, so
    /// that address is accepted only after [`RENEWAL_TIME`].
    async fn wait_until(
        &self,
        end: Instant,
        question: &Question,
        stale: Option<IpAddr>,
        mut watch: Option<Watch>,
    ) -> QueryResult {
        let renewal_end = end.min(Instant::now() + RENEWAL_TIME);
        loop {
            let left = end.saturating_duration_since(Instant::now());
            let result = match watch.take() {
                Some(watch) => self.query.finish_watch(watch, left).await,
                None => self.query.wait(question.clone(), left).await,
            };
            let is_stale = stale.is_some() && result.address(question.ipv6) == stale;
            if !is_stale || Instant::now() >= renewal_end {
                return result;
            }
            sleep(RENEWAL_POLL).await;
        }
    }

    /// Asks once, without waiting. `last` has the addresses that were recorded for the guest.
    pub async fn refresh(&self, last: AddressPair, notify: impl Fn(AddressNotice)) -> AddressPair {
        let mut found = [None; 2];
        // IPv6 goes first, because a search for it also finds the IPv4 address.
        for family in self.families().into_iter().rev() {
            found[usize::from(family.ipv6)] = self.refresh_family(family, last, &notify).await;
        }
        found
    }

    async fn refresh_family(
        &self,
        FamilyPlan { ipv6, configured, is_wanted, is_likely }: FamilyPlan,
        recorded: AddressPair,
        notify: &impl Fn(AddressNotice),
    ) -> Option<IpAddr> {
        let last = recorded[usize::from(ipv6)];
        let matters = last.is_some() || is_wanted;
        if configured.is_some() || !matters && !is_likely {
            return configured;
        }
        // The cache's search did not know the last address, so it may confirm it but not change it.
        if self.query.cached().await.is_some_and(|report| report.address(ipv6) == last)
            && (last.is_some() || !matters)
        {
            return last;
        }
        let known: Vec<IpAddr> = recorded.into_iter().flatten().collect();
        let result = self.query.ask_once(ipv6, &known, matters).await;
        let (None, Some(last)) = (result.address(ipv6), last) else { return result.address(ipv6) };
        let nic = result.report().and_then(GuestReport::chosen_nic);
        let listed = nic.iter().flat_map(|nic| &nic.addresses);
        let verified: Vec<IpAddr> =
            listed.filter(|it| it.verified && it.ip.is_ipv6() == ipv6).map(|it| it.ip).collect();
        let is_lost = match result.code() {
            Some(ProblemCode::Conflict | ProblemCode::Stopped | ProblemCode::NoNic) => true,
            _ if verified.contains(&last) => return Some(last),
            _ => !verified.is_empty(),
        };
        let notice = if is_lost { AddressNotice::Lost } else { AddressNotice::Unchecked };
        notify(notice(last, result.reason()));
        (!is_lost).then_some(last)
    }

    /// A stopped guest has no address, not even a static one.
    fn families(&self) -> Vec<FamilyPlan> {
        if self.guest.running { self.options.families(self.guest) } else { Vec::new() }
    }
}
