//! Takes searches from the thread that reads calls to the one that runs them.

mod driver;
mod floods;
mod search;
mod seen;
mod sending;
mod survey;
mod tables;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Sender, channel};

use pvelink_model::advice::Message;
use pvelink_model::protocol::Greeting;
use pvelink_model::{Question, Vmid};

use crate::lines;
use driver::{Driver, Order};
use search::Search;

pub struct Finder {
    orders: Sender<Order>,
    bell: UnixStream,
}

impl Finder {
    pub fn start(login: Greeting) -> Result<Self, Message> {
        let (orders, inbox) = channel();
        let (bell, rung) = UnixStream::pair()?;
        rung.set_nonblocking(true)?;
        let (opened, result) = channel();
        std::thread::Builder::new().spawn(move || match Driver::open(login, inbox, rung) {
            Ok(driver) => {
                let _ = opened.send(Ok(()));
                driver.run();
            }
            Err(error) => drop(opened.send(Err(error))),
        })?;
        let hint = |error: io::Error| {
            Message::new(format!("cannot open a packet socket: {error}"), "log in as root")
        };
        result.recv().map_err(io::Error::other)?.map_err(hint)?;
        Ok(Self { orders, bell })
    }

    pub fn find(&self, id: u64, vmids: Vec<Vmid>, question: Question) {
        if question.subnets.len() > Question::MAX_SUBNETS {
            return lines::answer(id, Err("too many ranges".into()));
        }
        self.order((id, Some(Search::new(vmids, question))));
    }

    pub fn cancel(&self, id: u64) {
        self.order((id, None));
    }

    fn order(&self, order: Order) {
        let _ = self.orders.send(order);
        let _ = (&self.bell).write(&[0]);
    }
}
