//! End-to-end tests: the real binary against real nodes and scripted peers, one module a topic.

mod descriptors;
mod differential;
mod errors;
mod filter;
mod harness;
mod lists;
mod mempool;
mod processes;
mod proofs;
mod queries;
mod reorgs;
mod scanning;
mod support;
