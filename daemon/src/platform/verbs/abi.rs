//! The layouts and numbers of libibverbs.so.1, under the names of <infiniband/verbs.h>.
//!
//! A structure that the library allocates is declared only as far as it is read.

use std::ffi::{c_int, c_uint, c_void};

pub(super) const ACCESS_LOCAL_WRITE: c_int = 1;
pub(super) const ACCESS_REMOTE_WRITE: c_int = 1 << 1;
pub(super) const ACCESS_REMOTE_READ: c_int = 1 << 2;
pub(super) const LINK_LAYER_ETHERNET: u8 = 2;
pub(super) const QPF_GRH_REQUIRED: u8 = 1;
pub(super) const QPT_RC: c_uint = 2;
pub(super) const QPS_INIT: c_uint = 1;
pub(super) const QPS_RTR: c_uint = 2;
pub(super) const QPS_RTS: c_uint = 3;
pub(super) const WR_RDMA_WRITE: c_uint = 0;
pub(super) const WR_RDMA_READ: c_uint = 4;
pub(super) const WC_SUCCESS: c_uint = 0;

pub(super) const QP_STATE: c_int = 1;
pub(super) const QP_ACCESS_FLAGS: c_int = 1 << 3;
pub(super) const QP_PKEY_INDEX: c_int = 1 << 4;
pub(super) const QP_PORT: c_int = 1 << 5;
pub(super) const QP_AV: c_int = 1 << 7;
pub(super) const QP_PATH_MTU: c_int = 1 << 8;
pub(super) const QP_TIMEOUT: c_int = 1 << 9;
pub(super) const QP_RETRY_CNT: c_int = 1 << 10;
pub(super) const QP_RNR_RETRY: c_int = 1 << 11;
pub(super) const QP_RQ_PSN: c_int = 1 << 12;
pub(super) const QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub(super) const QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub(super) const QP_SQ_PSN: c_int = 1 << 16;
pub(super) const QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub(super) const QP_DEST_QPN: c_int = 1 << 20;

/// The header has posting and polling as inline functions, which call through this table.
#[repr(C)]
pub(super) struct Context {
    device: *mut c_void,
    before_poll_cq: [*mut c_void; 11],
    pub poll_cq: unsafe extern "C" fn(*mut c_void, c_int, *mut Wc) -> c_int,
    before_post_send: [*mut c_void; 13],
    pub post_send: unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int,
}

#[repr(C)]
pub(super) struct Qp {
    owners: [*mut c_void; 6],
    handle: u32,
    pub qp_num: u32,
}

#[repr(C)]
pub(super) struct Mr {
    owners: [*mut c_void; 2],
    addr: *mut c_void,
    length: usize,
    handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C, align(8))]
#[derive(Default)]
pub(super) struct DeviceAttr {
    before: [[u32; 18]; 2],
    pub max_qp_rd_atom: c_int,
    between: [c_int; 2],
    pub max_qp_init_rd_atom: c_int,
    after: [u32; 18],
}

#[repr(C)]
#[derive(Default)]
pub(super) struct PortAttr {
    state: c_uint,
    max_mtu: c_uint,
    pub active_mtu: c_uint,
    pub gid_tbl_len: c_int,
    limits: [u32; 4],
    pkey_tbl_len: u16,
    pub lid: u16,
    sm_lid: u16,
    link: [u8; 8],
    pub link_layer: u8,
    pub flags: u8,
    /// With room for what later releases have added.
    after: [u32; 8],
}

#[repr(C, align(8))]
#[derive(Default, Clone, Copy)]
pub(super) struct Gid(pub [u8; 16]);

#[repr(C)]
#[derive(Default)]
pub(super) struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct AhAttr {
    pub grh: GlobalRoute,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct QpCap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct QpInitAttr {
    pub qp_context: *mut c_void,
    pub send_cq: *mut c_void,
    pub recv_cq: *mut c_void,
    pub srq: *mut c_void,
    pub cap: QpCap,
    pub qp_type: c_uint,
    pub sq_sig_all: c_int,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct QpAttr {
    pub qp_state: c_uint,
    pub cur_qp_state: c_uint,
    pub path_mtu: c_uint,
    pub path_mig_state: c_uint,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: c_int,
    pub cap: QpCap,
    pub ah_attr: AhAttr,
    pub alt_ah_attr: AhAttr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub en_sqd_async_notify: u8,
    pub sq_draining: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alt_port_num: u8,
    pub alt_timeout: u8,
    pub rate_limit: u32,
}

#[repr(C)]
pub(super) struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct SendWr {
    pub wr_id: u64,
    pub next: *mut SendWr,
    pub sg_list: *mut Sge,
    pub num_sge: c_int,
    pub opcode: c_uint,
    pub send_flags: c_uint,
    pub imm_data: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    /// The rest of the unions.
    pub after: [u64; 9],
}

#[repr(C)]
#[derive(Default)]
pub(super) struct Wc {
    wr_id: u64,
    pub status: c_uint,
    opcode: c_uint,
    pub vendor_err: u32,
    after: [u32; 7],
}

// What sizeof and offsetof give with the header, on 64-bit Linux.
const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(Context, poll_cq) == 96 && offset_of!(Context, post_send) == 208);
    assert!(offset_of!(Qp, qp_num) == 52 && offset_of!(Mr, lkey) == 36);
    assert!(size_of::<DeviceAttr>() == 232 && offset_of!(DeviceAttr, max_qp_rd_atom) == 144);
    assert!(offset_of!(PortAttr, lid) == 34 && offset_of!(PortAttr, link_layer) == 46);
    assert!(size_of::<QpInitAttr>() == 64 && size_of::<QpAttr>() == 144);
    assert!(size_of::<SendWr>() == 128 && size_of::<Wc>() == 48);
};
