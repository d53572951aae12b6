//! Runs the commands of the README and of docs/tasks, each on a program that has the page's symptom.

mod desk;
mod readme;
mod tasks;
