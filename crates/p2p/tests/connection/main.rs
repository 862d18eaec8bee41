//! Connections against a scripted node, whose messages the `bitcoin` crate encodes and decodes.

mod dialing;
mod joining;
mod limits;
mod messages;
mod node;
