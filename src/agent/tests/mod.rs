mod races;
mod simulation;
mod tunnels;
mod world;
