//! Following the pending transactions by what changed.

use bloomlight_wallet::SetChange::{Outpoint, Release};
use bloomlight_wallet::{PendingUpdate, PollAnswers, Presence};

use crate::rig::{Rig, STRANGER, foreign, output, pay};

#[test]
fn a_write_that_touches_no_transaction_has_none_read_again() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(1, 500)]);
    rig.relay(&payment);
    let versions = |rig: &Rig| (rig.syncer.pending_version(), rig.store().revision().unwrap());
    let before = versions(&rig);
    rig.change(|store, _| store.set_setting("name", &1)).unwrap();
    assert_eq!(versions(&rig), before);

    // No event tells of this, but a payment that is missing no longer counts for a wait.
    let mut presence = Presence::default();
    presence.note(&PollAnswers::default(), std::time::Duration::MAX, rig.now);
    rig.update(payment.compute_txid(), PendingUpdate::Polled(presence));
    let after = versions(&rig);
    assert!(after.0 != before.0 && after.1 != before.1);
}

#[test]
fn an_outpoint_is_watched_while_any_pending_transaction_needs_it() {
    let mut rig = Rig::watching(&[1]);
    let payment = pay(&[foreign(0)], &[(1, 500)]);
    let coin = output(&payment, 0);
    let child = pay(&[coin, foreign(1)], &[(STRANGER, 400)]);
    rig.set_mut().take_changes();
    rig.relay_all(&[payment.clone(), child.clone()], u64::MAX);
    assert_eq!(rig.set_mut().take_changes(), [foreign(0), coin, foreign(1)].map(Outpoint));

    rig.update(child.compute_txid(), PendingUpdate::Dropped);
    assert_eq!(rig.set_mut().take_changes(), [Release(foreign(1))]);
    assert!(rig.set().next_contested(0, 10).is_some());
    rig.update(payment.compute_txid(), PendingUpdate::Dropped);
    assert_eq!(rig.set_mut().take_changes(), [foreign(0), coin].map(Release));
    assert_eq!(rig.set().next_contested(0, 10), None);
}

#[test]
fn more_changes_than_the_store_remembers_lose_none() {
    let mut rig = Rig::watching(&[1]);
    let payments = [0, 1].map(|number| pay(&[foreign(number)], &[(1, 500)]));
    rig.relay_all(&payments, u64::MAX);
    let [dropped, kept] = payments.map(|payment| payment.compute_txid());
    let polls = std::iter::repeat_n((kept, PendingUpdate::Polled(Presence::default())), 10_000);
    let updates = [(dropped, PendingUpdate::Dropped)].into_iter().chain(polls);
    rig.syncer.update_pending(updates, rig.now).unwrap();
    assert_eq!(Vec::from_iter(rig.syncer.pending().iter().map(|pending| pending.txid)), [kept]);
}
