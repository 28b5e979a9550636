//! Finds the functions of libibverbs.

use std::{
    ffi::{c_char, c_int, c_uint, c_void},
    sync::LazyLock,
};

use libloading::Library;

use super::abi::{Context, DeviceAttr, Gid, Mr, PortAttr, Qp, QpAttr, QpInitAttr};

const FILE: &str = "libibverbs.so.1";

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)+) => {
        pub(super) struct Verbs {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)+
            _library: Library,
        }

        fn open() -> Result<Verbs, libloading::Error> {
            // SAFETY: its initialisers only set up its own state, and each signature is the header's.
            unsafe {
                let library = Library::new(FILE)?;
                Ok(Verbs {
                    $($name: *library.get(concat!("ibv_", stringify!($name)))?,)+
                    _library: library,
                })
            }
        }
    };
}

functions! {
    get_device_list(*mut c_int) -> *mut *mut c_void;
    free_device_list(*mut *mut c_void) -> ();
    get_device_name(*mut c_void) -> *const c_char;
    open_device(*mut c_void) -> *mut Context;
    close_device(*mut Context) -> c_int;
    query_device(*mut Context, *mut DeviceAttr) -> c_int;
    query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    query_gid(*mut Context, u8, c_int, *mut Gid) -> c_int;
    alloc_pd(*mut Context) -> *mut c_void;
    dealloc_pd(*mut c_void) -> c_int;
    reg_mr(*mut c_void, *mut c_void, usize, c_int) -> *mut Mr;
    dereg_mr(*mut Mr) -> c_int;
    create_cq(*mut Context, c_int, *mut c_void, *mut c_void, c_int) -> *mut c_void;
    destroy_cq(*mut c_void) -> c_int;
    create_qp(*mut c_void, *mut QpInitAttr) -> *mut Qp;
    modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    destroy_qp(*mut Qp) -> c_int;
    wc_status_str(c_uint) -> *const c_char;
}

pub(super) fn load() -> Result<&'static Verbs, String> {
    static VERBS: LazyLock<Result<Verbs, libloading::Error>> = LazyLock::new(open);
    VERBS.as_ref().map_err(|error| {
        let cause = std::error::Error::source(error).unwrap_or(error);
        format!("cannot load libibverbs, which is part of rdma-core ({cause})")
    })
}
