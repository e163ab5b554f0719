//! The store through its public calls, on a simulated disk and on a real one.

mod atomic;
mod backup;
mod damage;
mod directory;
mod faults;
mod history;
mod lanes;
mod model;
mod power;
mod reading;
mod repair;
mod rig;
mod space;
mod waiting;
