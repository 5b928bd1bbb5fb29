//! Converts what the eBPF programs send into the records that all back ends share.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use clrscope_bpf::{self as bpf, Body, Head, KERNEL_STACK_PATCH, Peer, SampleHeader};
use clrscope_snapshot::ThreadState;

use crate::backend::scan::ScannedThread;
use crate::raw::{
    self, BeyondLeaf, Episode, Moment, RawSample, Record, RecordKind, Registers, TimelineRecord,
};

/// Where each register, by DWARF number, is in the kernel's `struct pt_regs`.
const REGISTER_SLOTS: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
const IP_SLOT: usize = 16;

pub fn registers(slots: &[u64; 21]) -> Registers {
    Registers { ip: slots[IP_SLOT], general: REGISTER_SLOTS.map(|slot| slots[slot]) }
}

fn sample(mirror: u32, header: &SampleHeader, patches: &[u8]) -> RawSample {
    let mut rest = patches;
    let kernel_stack =
        std::iter::from_fn(|| raw::next_patch(&mut rest)).find(|&(offset, _)| offset == KERNEL_STACK_PATCH);
    let kernel_stack = kernel_stack.map_or(&[][..], |(_, bytes)| bytes.as_chunks().0);
    let registers = registers(&header.registers);
    RawSample {
        mirror,
        patches: patches.to_vec(),
        is_patches_only: header.continues(),
        site: header.is_site().then(|| bpf::site_of(registers.general[7], registers.ip)),
        weight: None,
        registers: header.has_user_stack().then_some(registers),
        kernel_stack: kernel_stack.iter().map(|&word| u64::from_le_bytes(word)).collect(),
        leaf: header.leaf,
        beyond_leaf: if header.has_gap() {
            BeyondLeaf::Gap { root: header.root, links: header.links }
        } else {
            BeyondLeaf::Nothing
        },
    }
}

/// Takes its parts from the last to the first, as `bpf/programs/files.h` writes them.
fn path(parts: &[u8]) -> String {
    let parts = String::from_utf8_lossy(parts);
    let mut parts: Vec<_> = parts.split_terminator('\0').rev().collect();
    if parts.first().is_some_and(|root| !root.is_empty()) {
        parts.insert(0, "...");
    }
    parts.join("/")
}

fn peer(name: &[u8]) -> Option<String> {
    const UNIX: u16 = 1;
    const IPV4: u16 = 2;
    const IPV6: u16 = 10;
    let (peer, path) = Peer::parse(name)?;
    let address = match peer.family {
        IPV4 => IpAddr::from(*peer.address.first_chunk::<4>()?),
        IPV6 => Ipv6Addr::from(peer.address).to_canonical(),
        UNIX => {
            return Some(format!(
                "unix:{}",
                String::from_utf8_lossy(path).trim_end_matches('\0').replace('\0', "@")
            ));
        }
        family => return Some(format!("[socket of family {family}]")),
    };
    Some(match peer.port {
        0 => "[unconnected socket]".to_owned(),
        port if peer.is_incoming != 0 => format!("{address} to our port {port}"),
        port => SocketAddr::new(address, port).to_string(),
    })
}

/// `None` if it has exited.
fn state(account: &bpf::Account) -> Option<ThreadState> {
    ThreadState::try_from(account.state.cast_signed()).ok()
}

pub fn scanned_thread(head: &Head, account: &bpf::Account) -> ScannedThread {
    let &bpf::Account { inner_tid, since, totals, departure, .. } = account;
    let state = state(account).unwrap_or(ThreadState::Running);
    ScannedThread { pid: head.pid, tid: head.tid, inner_tid, state, since, totals, departure }
}

pub fn add_account(head: &Head, account: &bpf::Account, moment: Moment, records: &mut Vec<Record>) {
    let moment = if state(account).is_none() { Moment::End } else { moment };
    let unreported = account.sums.iter().filter(|sum| moment == Moment::End && sum.count > 0);
    records.extend(
        unreported.map(|&sum| Record::timeline(head.time, head.pid, head.tid, TimelineRecord::Io(sum, None))),
    );
    scanned_thread(head, account).report(head.time, moment, records);
}

pub fn add(record: &[u8], records: &mut Vec<Record>) {
    let Some((head @ Head { time, pid, tid, .. }, body)) = bpf::parse(record) else { return };
    let kind = match body {
        Body::Sample(header, patches) => RecordKind::Sample(sample(head.mirror, &header, patches).into()),
        Body::Episode(bpf::Episode { start, weight, state, departure }) => {
            let state =
                if state == ThreadState::Ready as u64 { ThreadState::Ready } else { ThreadState::Waiting };
            RecordKind::Timeline(TimelineRecord::Episode(Episode { start, weight, state, departure }).into())
        }
        Body::Io(sum, name) => {
            let name = match sum.file_kind {
                bpf::SOCKET => peer(name),
                _ => (!name.is_empty()).then(|| path(name)),
            };
            RecordKind::Timeline(TimelineRecord::Io(sum, name).into())
        }
        Body::Account(account) => return add_account(&head, &account, Moment::Between, records),
    };
    records.push(Record { time, pid, tid, kind });
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_that_was_too_long_shows_its_end() {
        assert_eq!(super::path(b"c.txt\0b\0a\0\0"), "/a/b/c.txt");
        assert_eq!(super::path(b"c.txt\0b\0"), ".../b/c.txt");
    }
}
