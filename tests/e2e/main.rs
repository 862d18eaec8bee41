//! End-to-end tests: the real binary against real nodes and scripted peers, one module a topic.

mod harness;
