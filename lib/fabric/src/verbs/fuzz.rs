//! Fuzz target: what a peer says of its RDMA ports and queue pairs, as far as that needs no NIC.

use serde::Serialize;

use super::{Position, Subnet, choose};
use crate::fuzz::check_seeds;
use crate::message::{Text, decode, encode};
use crate::verbs::pipe::Ends;
use crate::verbs::upgrade::Agreed;
use crate::verbs::{Address, Class, Endpoint, RemoteAddress};

#[test]
fn upgrades() {
    #[derive(Serialize)]
    struct Sent {
        endpoints: [Endpoint; 2],
        trial: RemoteAddress,
    }
    let gids = ["::ffff:10.0.0.1", "::ffff:10.0.1.1", "fe80::1"].map(|gid| gid.parse().unwrap());
    let subnets = gids.map(|gid| Subnet { infiniband: gid == gids[2], gid, bits: 120 });
    let ours =
        [None, Some(5)].map(|lid| Address { gid: gids[0], lid, needs_gid: false, mtu: 4096 });
    let endpoint =
        |address| Endpoint { address, number: 7, first_packet: 9, class: Class::default() };
    let sent = Sent { endpoints: ours.map(endpoint), trial: RemoteAddress::default() };
    let seeds = [
        encode(&Agreed::Ok(sent)),
        encode(&Agreed::<()>::Err(Text::of("no port"))),
        encode(&Position::among(&subnets, 1)),
    ];
    let takes = |input: &[u8]| {
        if let Ok(position) = decode::<Position>(input) {
            let Some((ports, sharers)) = choose(&subnets, &position) else { return false };
            assert!(!ports.is_empty() && sharers > 0);
            assert!(ports.iter().all(|&port| subnets[port].infiniband == position.infiniband));
            return true;
        }
        match decode::<Agreed<Ends>>(input) {
            Ok(Ok(Ends { endpoints, .. })) => {
                for Endpoint { address, .. } in endpoints {
                    let routes = Vec::from_iter(ours.iter().flat_map(|our| our.route_to(&address)));
                    assert!(matches!(routes[..], [route] if route.mtu <= 4096));
                }
            }
            Ok(Err(cause)) => assert!(!cause.as_str().contains(char::is_control)),
            Err(_) => return false,
        }
        true
    };
    check_seeds(&seeds, takes);
    bolero::check!(name = "upgrades").with_iterations(0).for_each(|input| _ = takes(input));
}
