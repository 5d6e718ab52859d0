//! Sizes and offsets as NCCL's headers give them on 64-bit Linux.

use std::mem::offset_of;

use super::{collnet, net, properties, tuner};

const WORD: usize = 8;

/// The places of some entries, then the table's length, all counted in entries.
macro_rules! places {
    ($table:ty: $($($field:ident).+),*) => {
        [$(offset_of!($table, $($field).+) / WORD,)* size_of::<$table>() / WORD]
    };
}

#[test]
fn net_tables() {
    macro_rules! check {
        ($($table:ty = $len:expr),*) => {$(
            let places = places!($table: init, devices, get_properties, listen, connect, accept,
                reg_mr, dereg_mr, isend, irecv, iflush, test, close_send, close_recv, close_listen);
            assert_eq!(places, [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, $len]);
        )*};
    }
    check!(net::V6 = 17, net::V7 = 19, net::V8 = 19, net::V9 = 20, net::V10 = 20);
    check!(net::V11 = 22, net::V12 = 22);
    assert_eq!(places!(net::V11: tail.finalize), [20, 22]);
}

#[test]
fn collnet_tables() {
    macro_rules! check {
        ($($table:ty = $rest:expr),*) => {$(
            let places = places!($table: init, devices, get_properties, listen, connect,
                reduce_support, reg_mr, dereg_mr, iallreduce, iflush, test, close_coll, close_listen);
            assert_eq!(places[..9], [1, 2, 3, 4, 5, 6, 7, 9, 10]);
            assert_eq!(places[9..], $rest);
        )*};
    }
    check!(collnet::V6 = [11, 12, 13, 14, 15], collnet::V7 = [11, 12, 13, 14, 15]);
    check!(collnet::V8 = [13, 14, 15, 16, 17]);
    check!(collnet::V9 = [13, 14, 15, 16, 18], collnet::V10 = [13, 14, 15, 16, 18]);
    check!(collnet::V11 = [13, 14, 15, 16, 19], collnet::V12 = [13, 14, 15, 16, 19]);
    assert_eq!(places!(collnet::V11: tail.finalize), [18, 19]);
}

#[test]
fn tuner_tables() {
    assert_eq!(places!(tuner::V2: init, get_coll_info, finalize), [1, 2, 3, 4]);
    assert_eq!(places!(tuner::V3: init, get_coll_info, finalize), [1, 2, 3, 4]);
    assert_eq!(places!(tuner::V4: init, get_coll_info, finalize), [1, 2, 3, 4]);
    assert_eq!(places!(tuner::V5: init, get_coll_info, finalize), [1, 2, 3, 4]);
}

#[test]
fn properties() {
    macro_rules! bytes {
        ($type:ty: $($field:ident),*) => { [$(offset_of!($type, $field),)* size_of::<$type>()] };
    }
    use properties::{V6, V7, V8, V9, V11, V12};
    assert_eq!(bytes!(V6: pci_path, guid, ptr_support, speed, max_recvs), [8, 16, 24, 28, 44, 48]);
    assert_eq!(bytes!(V7: speed, max_recvs, device_type, device_version), [28, 44, 48, 52, 56]);
    assert_eq!(bytes!(V8: reg_is_global, speed, max_recvs, device_version), [28, 32, 48, 56, 64]);
    assert_eq!(bytes!(V9: force_flush, speed, max_recvs, members), [32, 36, 52, 64, 104]);
    assert_eq!(bytes!(V9: max_p2p_bytes, max_coll_bytes), [88, 96, 104]);
    assert_eq!(bytes!(V11: speed, max_p2p_bytes, max_multi_request_size), [36, 88, 104, 112]);
    assert_eq!(bytes!(V12: members, max_p2p_bytes, rail_id, plane_id), [64, 104, 124, 126, 128]);
}
