//! The real binary, on real sockets and a real disk: what a virtual clock cannot show.

#![cfg(target_os = "linux")]

#[cfg(feature = "admin")]
mod ctl;
mod idle_sockets;
mod kill;
mod lifecycle;
mod rig;
mod sockets;
#[cfg(feature = "admin")]
mod storage;
#[cfg(feature = "admin")]
mod upgrade;
