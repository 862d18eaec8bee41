//! Real-node harness, scripted peers and end-to-end tests.
