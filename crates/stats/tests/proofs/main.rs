//! The statistics against other software, published figures and simulated studies.
#![allow(clippy::unwrap_used)]

mod edges;
mod published;
mod reference;
mod simulated_headline;
mod simulated_secondary;
mod speed;
mod studies;
mod worlds;
