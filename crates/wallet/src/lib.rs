//! Watches, Merkle proofs, ledger and spending for a Bitcoin light client.

pub mod input;
