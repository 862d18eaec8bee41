//! The TOML file, whose values go through the same parsers as the flags'.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bloomlight_node::bitcoin::Network;
use bloomlight_node::chain::parse_network;
use bloomlight_node::p2p::PeerAddress;
use serde::{Deserialize, Deserializer, de};

use super::Options;
use crate::failure::bad_input;
use crate::{files, values};

pub(super) fn read(path: &Path) -> Result<Options> {
    let text = files::read_text(path)?;
    // The parser's own report quotes the line, which may hold a secret.
    let mut options: Options = toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        bad_input(format!("{}, line {line}: {}", path.display(), error.message()))
    })?;
    let Options { datadir, api_token_file, webhook_secret_file, webhook_ca_file, .. } =
        &mut options;
    for named in
        [datadir, api_token_file, webhook_secret_file, webhook_ca_file].into_iter().flatten()
    {
        *named = match (named.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.with_file_name(&named),
        };
    }
    Ok(options)
}

/// A number needs no quotes, and is read as the text that a flag would have.
fn text_as<'de, D: Deserializer<'de>, T, E: Display>(
    deserializer: D,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    parse(&text).map(Some).map_err(de::Error::custom)
}

pub(super) fn parsed<'de, D: Deserializer<'de>, T: std::str::FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    text_as(deserializer, str::parse)
}

pub(super) fn network<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Network>, D::Error> {
    text_as(deserializer, parse_network)
}

pub(super) fn proxy<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<PeerAddress>, D::Error> {
    text_as(deserializer, values::proxy)
}

pub(super) fn listen_address<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<SocketAddr>, D::Error> {
    text_as(deserializer, values::listen_address)
}

pub(super) fn duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    text_as(deserializer, values::duration)
}

pub(super) fn one_or_many<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = r#"expected "HOST:PORT" or a list of them"#)]
    enum Peers {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Peers::deserialize(deserializer)? {
        Peers::One(peer) => peer.split(',').map(str::to_owned).collect(),
        Peers::Many(peers) => peers,
    })
}
