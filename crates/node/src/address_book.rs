//! The strangers that we know of, and those that are banned. No one source can fill the book.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bloomlight_p2p::{Host, PeerAddress};
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

const MAX_ENTRIES: usize = 4_096;
const MAX_PER_SOURCE: usize = 256;
const MAX_BANS: usize = 1_024;
const BAN_SECONDS: u64 = 24 * 60 * 60;
/// Failures in a row after which an address is forgotten.
const MAX_FAILURES: u32 = 4;
const FIRST_RETRY_SECONDS: u64 = 15;
/// The source of addresses that have served us, which others' words then cannot push out.
const PROVEN: &str = "proven";

/// Addresses by who told us of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressBook {
    sources: BTreeMap<String, Vec<Entry>>,
    /// When each ban ends, in Unix seconds.
    bans: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    address: PeerAddress,
    failures: u32,
    retry_at: u64,
}

impl AddressBook {
    pub(crate) fn len(&self) -> usize {
        self.sources.values().map(Vec::len).sum()
    }

    pub(crate) fn learn(&mut self, source: &str, address: PeerAddress) {
        let is_full = self.sources.get(source).is_some_and(|it| it.len() >= MAX_PER_SOURCE);
        if is_full || self.entry_mut(&address).is_some() {
            return;
        }
        if self.len() >= MAX_ENTRIES {
            let hearsay = self
                .sources
                .iter_mut()
                .filter(|(name, _)| *name != PROVEN)
                .map(|(_, entries)| entries);
            if let Some(largest) = hearsay.max_by_key(|entries| entries.len()) {
                largest.remove(0);
            }
            self.sources.retain(|_, entries| !entries.is_empty());
        }
        let entry = Entry { address, failures: 0, retry_at: 0 };
        self.sources.entry(source.to_owned()).or_default().push(entry);
    }

    /// Picks an address that is due and `is_wanted`: a source first, so that each has the same chance.
    pub(crate) fn pick(
        &self,
        now: u64,
        rng: &mut impl Rng,
        is_wanted: impl Fn(&PeerAddress) -> bool,
    ) -> Option<PeerAddress> {
        let is_due = |entry: &&Entry| {
            entry.retry_at <= now
                && !self.is_banned(&entry.address, now)
                && is_wanted(&entry.address)
        };
        let due: BTreeMap<_, Vec<_>> = (self.sources.iter())
            .map(|(source, entries)| (source.as_str(), entries.iter().filter(is_due).collect()))
            .filter(|(_, due): &(_, Vec<_>)| !due.is_empty())
            .collect();
        let entries = match due.get(PROVEN) {
            Some(proven) if rng.random() => proven,
            _ => *Vec::from_iter(due.values()).choose(rng)?,
        };
        Some(entries.choose(rng)?.address.clone())
    }

    /// Notes that `address` has served us.
    pub(crate) fn prove(&mut self, address: &PeerAddress) {
        self.forget(address);
        let proven = self.sources.entry(PROVEN.to_owned()).or_default();
        if proven.len() >= MAX_PER_SOURCE {
            proven.remove(0);
        }
        proven.push(Entry { address: address.clone(), failures: 0, retry_at: 0 });
    }

    /// Leaves `address` alone for at least `seconds`, longer each time, and in the end forgets it.
    pub(crate) fn postpone(&mut self, address: &PeerAddress, now: u64, seconds: u64) {
        let Some(entry) = self.entry_mut(address) else { return };
        entry.retry_at =
            now + seconds.max(FIRST_RETRY_SECONDS << (2 * entry.failures.min(MAX_FAILURES)));
        entry.failures = entry.failures.saturating_add(1);
        if entry.failures >= MAX_FAILURES {
            self.forget(address);
        }
    }

    /// Leaves `address` alone for a moment, without holding a failure against it that may be ours.
    pub(crate) fn excuse(&mut self, address: &PeerAddress, now: u64) {
        if let Some(entry) = self.entry_mut(address) {
            entry.retry_at = now + 2 * FIRST_RETRY_SECONDS;
        }
    }

    fn entry_mut(&mut self, address: &PeerAddress) -> Option<&mut Entry> {
        self.sources.values_mut().flatten().find(|entry| entry.address == *address)
    }

    pub(crate) fn ban(&mut self, address: &PeerAddress, now: u64) {
        self.forget(address);
        self.bans.retain(|_, until| *until > now);
        if self.bans.len() >= MAX_BANS {
            let soonest = self.bans.values().min().copied();
            self.bans.retain(|_, until| Some(*until) != soonest);
        }
        self.bans.insert(ban_key(address), now + BAN_SECONDS);
    }

    /// Whether `address` is banned at Unix time `now`.
    pub fn is_banned(&self, address: &PeerAddress, now: u64) -> bool {
        !self.bans.is_empty() && self.bans.get(&ban_key(address)).is_some_and(|&until| until > now)
    }

    fn forget(&mut self, address: &PeerAddress) {
        self.sources.retain(|_, entries| {
            entries.retain(|entry| entry.address != *address);
            !entries.is_empty()
        });
    }
}

/// A public host is banned on all its ports. Local nodes differ by their ports alone.
fn ban_key(address: &PeerAddress) -> String {
    match address.host {
        Host::Ip(ip) if is_public(ip) => ip.to_string(),
        _ => address.to_string(),
    }
}

/// The part of the network that one operator is likely to control.
pub(crate) fn network_group(address: &PeerAddress) -> String {
    match &address.host {
        Host::Ip(ip) if is_public(*ip) => match ip.to_canonical() {
            IpAddr::V4(ip) => format!("{}.{}", ip.octets()[0], ip.octets()[1]),
            IpAddr::V6(ip) => format!("{:x}:{:x}", ip.segments()[0], ip.segments()[1]),
        },
        // Anybody can make any number of these.
        Host::Onion(_) => "onion".into(),
        _ => address.to_string(),
    }
}

/// Whether `ip` is on the public internet, rather than local, private or reserved.
pub(crate) fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            let is_reserved = matches!(
                ip.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [198, 18 | 19, ..] | [192, 0, 0, _]
            );
            !(is_reserved
                || ip.is_private()
                || ip.is_loopback()
                || ip.is_link_local()
                || ip.is_documentation())
        }
        // Global unicast, less the tunnels that can wrap a private IPv4 address, and documentation.
        IpAddr::V6(ip) => {
            matches!(ip.segments(), [0x2000..=0x3fff, ..])
                && !matches!(ip.segments(), [0x2002, ..] | [0x2001, 0 | 0xdb8, ..])
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    fn address(number: u32) -> PeerAddress {
        PeerAddress { host: Host::Ip(IpAddr::V4((0x0b00_0000 + number).into())), port: 8333 }
    }

    #[test]
    fn one_source_neither_fills_the_book_nor_crowds_out_picks() {
        let mut book = AddressBook::default();
        book.learn("honest", address(0));
        (1..2_000).for_each(|number| book.learn("flooder", address(number)));
        assert_eq!(book.len(), 1 + MAX_PER_SOURCE);

        let mut rng = StdRng::seed_from_u64(1);
        let honest_picks =
            (0..200).filter(|_| book.pick(0, &mut rng, |_| true) == Some(address(0))).count();
        assert!((70..130).contains(&honest_picks), "{honest_picks} of 200");
    }

    #[test]
    fn many_sources_leave_the_book_bounded_and_proven_peers_in_it() {
        let mut book = AddressBook::default();
        book.prove(&address(0));
        (1..4_400)
            .for_each(|number| book.learn(&format!("source {}", number / 200), address(number)));
        assert_eq!(book.len(), MAX_ENTRIES);
        assert_eq!(
            book.pick(0, &mut StdRng::seed_from_u64(1), |found| *found == address(0)),
            Some(address(0))
        );
    }

    #[test]
    fn a_ban_is_stored_covers_other_ports_and_ends() {
        let mut book = AddressBook::default();
        book.ban(&address(1), 100);
        let book: AddressBook =
            serde_json::from_str(&serde_json::to_string(&book).unwrap()).unwrap();
        assert!(book.is_banned(&PeerAddress { port: 1, ..address(1) }, 101));
        assert!(!book.is_banned(&address(2), 101));
        assert!(!book.is_banned(&address(1), 100 + BAN_SECONDS));
    }

    #[test]
    fn local_and_reserved_addresses_are_not_public() {
        for text in [
            "127.0.0.1",
            "10.1.2.3",
            "169.254.1.1",
            "100.64.0.1",
            "0.0.0.0",
            "::1",
            "fd00::1",
            "::ffff:10.0.0.1",
        ] {
            assert!(!is_public(text.parse().unwrap()), "{text}");
        }
        assert!(is_public("11.0.0.1".parse().unwrap()) && is_public("2a01::1".parse().unwrap()));
    }
}
