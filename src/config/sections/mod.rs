//! Turns options into the settings of each part of the agent, and refuses what cannot work.

pub mod databases;
pub mod ipsec;
pub mod logs;
pub mod ports;
pub mod rabbit;
