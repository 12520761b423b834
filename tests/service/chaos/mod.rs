//! Three nodes on PostgreSQL, killed and frozen at random while commands append to files. Some threads have large
//! workspaces, and some kills are aimed at the commits of those threads.
//!
//! `HOLDFAST_TEST_KILLS=500 HOLDFAST_TEST_FILES=10000` gives the long form, and `HOLDFAST_TEST_SEED` another order of
//! faults.

mod clients;
mod faults;
mod large_threads;
mod trial;
