//! A caller of everything that the library of e0bda62 made public. The compiler is the test: nothing here runs.
//!
//! cargo-semver-checks does not compare types, and this does. A line here may be added, but never changed.

/// Stands for an argument of the given type.
fn any<T>() -> T {
    unreachable!("the caller is only compiled")
}

/// Accepts a future with the given output that can be spawned on any thread.
fn awaits<T>(_: impl Future<Output = T> + Send) {}

/// Accepts an iterator with the given item.
fn yields<T>(_: impl Iterator<Item = T>) {}

/// Builds each struct with a literal, which fails on a field that is added, removed or of another type.
macro_rules! structs {
    ($($($name:ident)::+ { $($field:ident: $type:ty),+ $(,)? })+) => {
        const _: fn() = || {
            $(let _ = $($name)::+ { $($field: any::<$type>()),+ };)+
        };
    };
}

/// Matches each enum exhaustively, and builds each variant that holds something.
macro_rules! enums {
    ($($name:ident {
        $($variant:ident $(($($item:ty),+))? $({ $($field:ident: $type:ty),+ })?),+ $(,)?
    })+) => {
        const _: fn() = || {$(
            match any::<$name>() {
                $($name::$variant { .. } => {})+
            }
            $(let _: $name = $name::$variant $(($(any::<$item>()),+))? $({ $($field: any::<$type>()),+ })?;)+
        )+};
    };
}

/// Calls each function with arguments of the given types, and checks the type of its result.
macro_rules! functions {
    ($($($name:ident)::+($($argument:ty),*) -> $result:ty;)+) => {
        const _: fn() = || {
            $(let _: $result = $($name)::+($(any::<$argument>()),*);)+
        };
    };
}

/// Does what `functions` does, for functions whose result is awaited.
macro_rules! async_functions {
    ($($($name:ident)::+($($argument:ty),*) -> $result:ty;)+) => {
        const _: fn() = || {
            $(awaits::<$result>($($name)::+($(any::<$argument>()),*));)+
        };
    };
}

/// Checks the type of each constant.
macro_rules! constants {
    ($($($name:ident)::+: $type:ty;)+) => {
        $(const _: $type = $($name)::+;)+
    };
}

/// Checks that each type has the traits in brackets.
macro_rules! traits {
    ($([$($bounds:tt)+] for $($type:ty),+;)+) => {
        $(const _: fn() = || {
            fn implements<T: $($bounds)+>() {}
            $(implements::<$type>();)+
        };)+
    };
}

mod agent;
mod auto_traits;
mod config;
mod drivers;
mod logging;
mod model;
mod namespace;
mod observe;
mod ovsdb;
mod rpc;
mod runtime;
mod storage;
mod tls;
