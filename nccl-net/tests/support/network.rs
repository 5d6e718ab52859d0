//! Hosts in network namespaces, joined by a bridge. Each namespace has no name and lasts as long as
//! one child process, so none can outlive its test.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::process::Command;

use super::process::Process;

const INTERFACE: &str = "sumcast0";

/// Where a process runs.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub ip: Ipv4Addr,
    /// The process that holds the namespace.
    holder: Option<u32>,
}

pub struct Network {
    switch: Host,
    holders: Vec<Process>,
}

impl Host {
    pub const LOCAL: Self = Self { ip: Ipv4Addr::LOCALHOST, holder: None };

    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        let Some(holder) = self.holder else { return Command::new(program) };
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{holder}/ns/net")).arg(program);
        command
    }

    pub fn interface(self) -> &'static str {
        if self.holder.is_some() { INTERFACE } else { "=lo" }
    }

    /// Resets every TCP connection of the host, and tells how many there were.
    pub fn reset_connections(self) -> usize {
        self.run("ss", "--kill --tcp --numeric --no-header state established").lines().count()
    }

    /// Overwrites a word in some of the packets that it sends. No checksum is verified on a veth.
    pub fn corrupt_packets(self) {
        self.filter("meta length > 130 numgen random mod 40 0 counter @th,832,32 set 0x5a5a5a5a");
    }

    /// As behind a wrong MTU: handshakes and heartbeats pass, and data does not.
    pub fn drop_large_packets(self) {
        self.filter("meta length > 1000 counter drop");
    }

    /// By the last of those two.
    pub fn packets_harmed(self) -> u64 {
        let rules = self.run("nft", "list table ip faults");
        rules.split(' ').skip_while(|&word| word != "packets").nth(1).unwrap().parse().unwrap()
    }

    pub fn pass_packets(self) {
        self.run("nft", "delete table ip faults");
    }

    fn filter(self, rule: &str) {
        let chain = "type filter hook postrouting priority 0";
        self.run(
            "nft",
            &format!("table ip faults {{ chain out {{ {chain} ; meta l4proto tcp {rule} ; }} ; }}"),
        );
    }

    /// `rate` is as tc writes it.
    pub fn cap_sending(self, rate: &str) {
        self.run(
            "tc",
            &format!("qdisc add dev sumcast0 root tbf rate {rate} burst 64k latency 1s"),
        );
    }

    /// Sent and received.
    pub fn bytes_on(self, interface: &str) -> [u64; 2] {
        let links = self.run("ip", &format!("-json -statistics link show {interface}"));
        let links: serde_json::Value = serde_json::from_str(&links).unwrap();
        ["tx", "rx"].map(|way| links[0]["stats64"][way]["bytes"].as_u64().unwrap())
    }

    /// A new namespace takes it over from the machine.
    pub fn filter_paths_loosely(self) {
        let script = "echo 2 > /proc/sys/net/ipv4/conf/all/rp_filter";
        assert!(
            self.holder.is_some()
                && self.command("sh").args(["-c", script]).status().unwrap().success()
        );
    }

    pub fn await_in_listing(self, arguments: &str, part: &str) {
        super::until(part, || self.run("ip", arguments).contains(part).then_some(()));
    }

    pub fn ip(self, arguments: &str) {
        self.run("ip", arguments);
    }

    fn run(self, program: &str, arguments: &str) -> String {
        assert!(self.holder.is_some(), "tests change only their own namespaces");
        let output = self.command(program).args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{program} {arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn port(self) -> String {
        format!("port{}", self.ip.octets()[3])
    }
}

impl Network {
    pub fn new() -> Self {
        let mut network = Self { switch: Host::LOCAL, holders: Vec::new() };
        network.switch = network.namespace();
        network.switch.ip("link add switch up type bridge");
        network
    }

    pub fn hosts<const N: usize>(&mut self) -> [Host; N] {
        std::array::from_fn(|_| {
            let host = self.namespace();
            self.add_nic(host, &host.port(), INTERFACE, host.ip);
            host.ip("link set lo up");
            host
        })
    }

    /// Gives the host another NIC on the same subnet.
    pub fn add_second_nic(&self, host: Host, name: &str) {
        let ip = Ipv4Addr::from_bits(host.ip.to_bits() + 100);
        self.add_nic(host, &format!("{}b", host.port()), name, ip);
    }

    fn add_nic(&self, host: Host, port: &str, name: &str, ip: Ipv4Addr) {
        let holder = host.holder.unwrap();
        self.switch.ip(&format!("link add {port} type veth peer name {name} netns {holder}"));
        self.switch.ip(&format!("link set {port} master switch up"));
        host.ip(&format!("address add {ip}/24 dev {name}"));
        host.ip(&format!("link set {name} up"));
        // The kernel reports the carrier a moment later, and until then NCCL's rules skip it.
        host.await_in_listing(&format!("link show {name}"), "state UP");
    }

    /// Loses all of the host's packets without a word, as a dead switch port does.
    pub fn unplug(&self, host: Host) {
        self.switch.ip(&format!("link set {} nomaster", host.port()));
    }

    pub fn plug(&self, host: Host) {
        self.switch.ip(&format!("link set {} master switch", host.port()));
    }

    /// Loses the packets between two hosts only, by sending them to a station that does not exist.
    pub fn sever(&self, a: Host, b: Host) {
        for (from, to) in [(a, b), (b, a)] {
            from.ip(&format!(
                "neighbour replace {} lladdr 02:00:00:00:00:01 dev {INTERFACE}",
                to.ip
            ));
        }
    }

    pub fn mend(&self, a: Host, b: Host) {
        for (from, to) in [(a, b), (b, a)] {
            from.ip(&format!("neighbour delete {} dev {INTERFACE}", to.ip));
        }
    }

    fn namespace(&mut self) -> Host {
        let (holder, mut echoes) = Process::spawn(Command::new("unshare").args(["--net", "cat"]));
        holder.write_line("ready");
        echoes.next().expect("cannot make a network namespace: this test needs root");
        let ip = Ipv4Addr::new(10, 77, 0, self.holders.len() as u8);
        let host = Host { ip, holder: Some(holder.id()) };
        self.holders.push(holder);
        host
    }
}
