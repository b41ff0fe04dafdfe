//! Configuration and logging, from flags and files to settings and sinks.

mod asking;
mod loggers;
mod logs;
mod manual;
mod mistakes;
mod oslo;
mod releases;
mod settings;
mod support;
mod takes;
