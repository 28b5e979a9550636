//! The functions of a library that is loaded at run time.

/// Declares `Functions`, and `Functions::find`, for which a missing symbol is an error.
macro_rules! functions {
    ($($field:ident = $symbol:literal fn($($argument:ty),*) -> $answer:ty;)+) => {
        struct Functions { $($field: unsafe extern "C" fn($($argument),*) -> $answer,)+ }

        impl Functions {
            fn find(library: &'static libloading::Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of the library's header.
                unsafe { Ok(Self { $($field: *library.get($symbol)?,)+ }) }
            }
        }
    };
}

pub(super) use functions;
