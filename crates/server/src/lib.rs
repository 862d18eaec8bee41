#![doc = include_str!("../README.md")]

mod electrum;
mod error;
mod http;
mod listener;
mod reports;
mod web;
mod webhook;

pub use self::electrum::{Electrum, ElectrumLimits};
pub use self::error::Error;
pub use self::http::Api;
pub use self::reports::{Proof, ServerStatus};
pub use self::webhook::{Backlog, Secret, Webhook};
