//! What to type next. The libraries' errors state only the facts.

use bloomlight_node::wallet::backup::BackupError;
use bloomlight_node::wallet::keys::SeedFileError;
use bloomlight_node::wallet::spend::{Hindrance, PsbtError, SpendError};
use bloomlight_node::wallet::{InvoiceError, LookupError, WatchError};
use bloomlight_node::{Error, Safeguard, Status, WaitReason};

pub(crate) fn of(error: &Error) -> Option<String> {
    let remedy = match error {
        Error::Stuck { reason, .. } | Error::NoProgress { reason, .. } => {
            return of_wait((*reason)?);
        }
        Error::StaleCoins(cause) => return of(cause),
        Error::Spend(SpendError::Conflicts(txid)) => {
            return Some(format!("wait for it to confirm, or cancel it with --replace {txid}"));
        }
        Error::Watch(WatchError::Unknown)
        | Error::Spend(SpendError::Watch(WatchError::Unknown)) => "`list` shows them",
        Error::Spend(error) => of_payment(error)?,
        Error::SeedFile(SeedFileError::Missing(_)) => "run `wallet create` or `wallet restore`",
        Error::NotConfirmed(_) | Error::Lookup(LookupError::UnknownTransaction) => {
            "`history` lists them"
        }
        Error::Lookup(LookupError::UnknownCoin(_)) => "`coins` lists the unspent ones",
        Error::Lookup(LookupError::UnknownAddress) => "`add` it, and then `sync`",
        Error::Invoice(InvoiceError::UnknownInvoice) => {
            "`invoice list` shows them, and `invoice show --order` takes an order"
        }
        Error::Invoice(InvoiceError::OrderConflict { .. }) => "a new amount needs a new --order",
        Error::Backup(BackupError::Exists(_)) => "name a new file",
        Error::Backup(BackupError::InDataDirectory) => "name a file elsewhere",
        Error::Backup(BackupError::Occupied(_)) => {
            "give another --datadir, or move this directory aside"
        }
        Error::Backup(BackupError::Unrecognised(_)) => {
            "give a file that `backup` wrote. For seed words or a wallet.seed, run `wallet restore`; \
             a copy of wallet.sqlite only needs putting in an empty directory"
        }
        Error::Backup(BackupError::WrongNetwork { .. }) => "leave out --network",
        Error::MempoolUnread => {
            "try again beside a running `watch` or with your own node, or give --mempool-wait 0s \
             if no other program has just paid from these keys"
        }
        Error::NoFeeEstimate => "give --fee-rate SAT_PER_VB",
        Error::NobodyToDial => {
            "name your own node with --peer HOST, or allow --discover, which lets strangers' nodes \
             work out what you watch"
        }
        Error::TakenOver { .. } => {
            "use `add` and `events --follow` beside that `watch`, or stop it first"
        }
        Error::Unprotected(Safeguard::Proxy) => "stop it, or restart it with --proxy",
        Error::Unprotected(Safeguard::CompactScan) => "stop it, or restart it with --scan compact",
        Error::Unprotected(Safeguard::CrossCheck) => "stop it, or restart it with --cross-check",
        _ => return None,
    };
    Some(remedy.into())
}

/// Why a node is not synced, and what to do about it.
pub(crate) fn waiting(status: &Status) -> Option<String> {
    let cause = status.waiting.clone()?;
    let remedy = status.wait_reason.and_then(of_wait);
    Some(remedy.map(|remedy| format!("{cause}; {remedy}")).unwrap_or(cause))
}

pub(crate) fn restore_gap(gap: u32) -> String {
    format!(
        "so many addresses are unpaid that a restore needs --gap {gap}; note that with the backup"
    )
}

fn of_wait(reason: WaitReason) -> Option<String> {
    use WaitReason::*;
    let remedy = match reason {
        NoPeerFound => "check the connection, or name a node with --peer",
        SecondPeer => "name your own node with --peer, without --cross-check, to trust it alone",
        BelowCheckpoint { .. } | PeersSyncing => "wait for them, or name another node with --peer",
        Behind { .. } => "wait for them, or run `rescan --reset` to follow them",
        WeakerFork { .. } => "if their chain was wiped or reset, run `rescan --reset` to follow it",
        Pruned { last, .. } => &format!(
            "name a node that has them, or remove the watch and add it with --since {}",
            last.saturating_add(1)
        ),
        FilterIndex(_) => "wait for them, or use a node with Bloom filters and --scan auto",
        StoreGone => "stop that process, and restore the file from a backup",
        _ => return None,
    };
    Some(remedy.into())
}

fn of_payment(error: &SpendError) -> Option<&'static str> {
    use SpendError::*;
    Some(match error {
        UnpricedChild(_) => "wait for it to confirm, or try a high --fee-rate",
        Repeated(_) => "see `history`, or give --again to pay twice",
        PaidElsewhere(_) => {
            "see `history`; `abandon` this one, and pay with --again if both are meant"
        }
        NotOurs(_) => "see `history`; `bump --child` speeds up a payment to you",
        NoOutputOfOurs(_) => "`bump` it without --child",
        NothingToReplace(_) | NotPending(_) | Superseded => "see `history`",
        MissingPrevious(_) => "run `rescan`",
        NoWallet => "run `wallet create`, or `add` a descriptor",
        ChooseWatch => "name one with --watch",
        Unscanned(_) => "run `sync` first",
        UnknownCoin(_) => "`coins` lists the unspent ones",
        Unspendable { why: Hindrance::Frozen, .. } => "`unfreeze` it first",
        MustReuse(_) => "name it with --coin",
        CouldStillConfirm(_) => {
            "pay from the same watch once its coins are spendable, or give --again to risk paying twice"
        }
        NeedsCosigners => "write a PSBT with --psbt FILE, and add the seed's part with `psbt sign`",
        TooFewSigners(_) => "give --signer for each key that will sign, or name another --watch",
        Unspendable { why: Hindrance::Timelocked(_), .. } => "try again then",
        Psbt(PsbtError::UnknownFee(_)) => {
            "have the PSBT made with its previous transactions, or `sync`"
        }
        Psbt(PsbtError::FalseChange(_)) => {
            "if it is yours, `add` its descriptor; if not, distrust the PSBT's source"
        }
        Psbt(PsbtError::NothingToSign) => "if the coins are yours, `add` their descriptor",
        Psbt(PsbtError::Undescribed(_)) => {
            "combine it with the PSBT that the signer was given, or `sync`"
        }
        Psbt(PsbtError::AlreadySigned) => "`broadcast` it",
        Psbt(PsbtError::BadSignature(_)) => "have that signer sign the same PSBT again",
        Psbt(PsbtError::WrongPath(_)) => {
            "`abandon` it, and `send` again with --signer for each of them"
        }
        MixedLockTimes => "choose those of one kind with --coin",
        WatchOnly => "write a PSBT for their signer with --psbt FILE",
        Accepted => "`bump` or `cancel` it instead, or `sync` to see whether it is still there",
        _ => return None,
    })
}
