//! Writing a round of frames to their links.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use pvelink_probe::Transmit;

use crate::sys::PacketSocket;

/// From this many links on, a second thread is worth starting.
const MIN_LINKS_FOR_THREAD: usize = 16;

/// Returns how many frames of each were taken. A container's kernel answers on the sender's
/// processor, so a large round is shared with a second thread, unless that could reorder a link.
pub fn send(socket: &PacketSocket, round: &[(u64, Transmit)]) -> Vec<usize> {
    let next = AtomicUsize::new(0);
    let taken: Vec<AtomicUsize> = round.iter().map(|_| AtomicUsize::new(0)).collect();
    let work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some((_, transmit)) = round.get(index) else { return };
            taken[index].store(socket.send(transmit.link, &transmit.frames), Ordering::Relaxed);
        }
    };
    let links: BTreeSet<_> = round.iter().map(|(_, transmit)| transmit.link).collect();
    std::thread::scope(|scope| {
        if links.len() >= MIN_LINKS_FOR_THREAD && links.len() == round.len() {
            // If no thread can be started, this one does it all.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    taken.into_iter().map(AtomicUsize::into_inner).collect()
}
