//! Searching for addresses. [`Finder`] hands each search from the thread that reads requests to the
//! thread that runs them all.

mod driver;
mod fdb_reader;
mod flood_guard;
mod last_found;
mod local_state;
mod search;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Sender, channel};

use pvelink_model::advice::Message;
use pvelink_model::protocol::Greeting;
use pvelink_model::{Question, Vmid};

use crate::lines;
use driver::{Driver, SearchCommand};
use search::NodeSearch;

pub struct Finder {
    commands: Sender<SearchCommand>,
    waker: UnixStream,
}

impl Finder {
    pub fn start(login: Greeting) -> Result<Self, Message> {
        let (commands, inbox) = channel();
        let (waker, wakeups) = UnixStream::pair()?;
        wakeups.set_nonblocking(true)?;
        let driver = Driver::open(login, inbox, wakeups).map_err(|error| {
            Message::new(format!("cannot open a packet socket: {error}"), "log in as root")
        })?;
        std::thread::Builder::new().spawn(move || driver.run())?;
        Ok(Self { commands, waker })
    }

    pub fn find(&self, id: u64, vmids: Vec<Vmid>, question: Question) {
        if question.subnets.len() > Question::MAX_SUBNETS {
            return lines::answer(id, Err("too many ranges".into()));
        }
        self.send((id, Some(NodeSearch::new(vmids, question))));
    }

    pub fn cancel(&self, id: u64) {
        self.send((id, None));
    }

    fn send(&self, command: SearchCommand) {
        let _ = self.commands.send(command);
        let _ = (&self.waker).write(&[0]);
    }
}
