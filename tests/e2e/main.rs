//! End-to-end tests: the real binary against real nodes and scripted peers, one module a topic.

mod checkpoints;
mod compact;
mod descriptors;
mod dialling;
mod differential;
mod discovery;
mod embedded;
mod errors;
mod filter;
mod flood;
mod harness;
mod hostile;
mod lists;
mod mempool;
mod own_node;
mod processes;
mod proofs;
mod proxy;
mod queries;
mod reorgs;
mod scanning;
mod storage;
mod support;
mod transport;
