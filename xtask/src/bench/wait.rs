//! Measures how soon `--wait` returns after the guest's kernel has announced its new address.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{EXTRA_GUEST, Goal, clear_address_cache, median, print_result, start_extra_guest};
use crate::lab;
use crate::process::RunCommand;

pub fn measure() -> Result<()> {
    lab::command_line("pvelink ip").capture_stdout()?;
    for (kind, leased) in [("a lease", true), ("an address set in silence", false)] {
        // Uneven steps make the address appear at different points of pvelink's polling cycle.
        let delays =
            (0..9).map(|step| delay(leased, 2000 + 430 * step)).collect::<Result<Vec<_>>>()?;
        let worst = delays.iter().copied().fold(0.0, f64::max);
        print_result(&format!("{kind}, median of 9"), median(delays), "s", Goal::None);
        print_result(&format!("{kind}, worst of 9"), worst, "s", Goal::AtMost(0.5));
    }
    Ok(())
}

fn delay(leased: bool, boot_ms: u64) -> Result<f64> {
    clear_address_cache();
    let inside = format!("exec {EXTRA_GUEST} -- ip");
    start_extra_guest(&if leased {
        format!("--boot-delay {boot_ms}")
    } else {
        "--stack bare".into()
    })?;
    let mut monitor = lab::command_line(&format!("pvelink-lab {inside} -o -4 monitor address"))
        .stdout(Stdio::piped())
        .spawn()?;
    let mut events = BufReader::new(monitor.stdout.take().context("no pipe")?).lines();
    let watcher = std::thread::spawn(move || (events.next(), Instant::now()));
    let asker = std::thread::spawn(|| {
        (
            lab::command_line(&format!("pvelink ip {EXTRA_GUEST} --wait=30s -q")).capture_stdout(),
            Instant::now(),
        )
    });
    if !leased {
        std::thread::sleep(Duration::from_millis(boot_ms));
        lab::control(&format!("{inside} address add 198.18.0.7/24 dev eth0"))?;
    }
    let (answer, answered) = asker.join().expect("it does not panic");
    lab::control(&format!("stop {EXTRA_GUEST}"))?;
    monitor.wait()?;
    let (event, could_answer) = watcher.join().expect("it does not panic");
    let (answer, event) = (answer?, event.context("the guest took no address")??);
    ensure!(
        event.contains(&format!("inet {}/", answer.trim())),
        "pvelink gave {answer} after: {event}"
    );
    Ok(answered.saturating_duration_since(could_answer).as_secs_f64())
}
