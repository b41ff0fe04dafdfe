mod cloud;
mod partitions;
mod ports;
mod races;
mod resets;
mod simulation;
mod tunnels;
mod world;
