//! One module for each command.

pub mod completions;
pub mod consume;
pub mod copy;
pub mod erase;
pub mod gateway;
pub mod gc;
pub mod inspect;
pub mod limits;
pub mod link;
pub mod produce;
pub mod status;
pub mod verify;
