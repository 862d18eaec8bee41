//! A Bitcoin SPV light client and wallet.
