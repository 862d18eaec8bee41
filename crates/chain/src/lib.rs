//! Bitcoin header validation, fork choice and storage for light clients.
