//! Released types were unwind safe because they held the standard library's locks. They now hold those of
//! `parking_lot`, which are not poisoned by a panic and so do not imply these traits.

use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::{logging::Handle, namespace::Network, ovsdb::Switch, router::Routers, rpc::Neutron};

macro_rules! unwind_safe {
    ($($name:ty),+) => {$(
        impl UnwindSafe for $name {}
        impl RefUnwindSafe for $name {}
    )+};
}

unwind_safe!(Handle, Network, Neutron, Routers, Switch);
