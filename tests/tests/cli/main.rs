//! The `davit` command, used as a person would use it.

mod commands;
mod cores;
mod data;
mod modules;
mod open;
mod outputs;
mod refusals;
mod stages;
mod terminal;
