//! Reading and writing the protocol's lines.

use std::io::{self, BufRead, Read, Write};

use pvelink_model::advice::{Hint, Message};
use pvelink_model::protocol::{MAX_LINE, NodeReply, ReplyEnvelope, encode};

/// The next line, or the next piece of one that is too long.
pub fn read(input: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let length = input.take(MAX_LINE).read_until(b'\n', &mut line).ok()?;
    (length > 0).then_some(line)
}

/// Writes a whole line, whichever thread calls. If the client has gone, our input ends too.
pub fn write(line: &[u8]) {
    let _ = io::stdout().lock().write_all(line);
}

pub fn answer(id: u64, result: Result<NodeReply, Message>) {
    let (reply, hint) = match result {
        Ok(reply) => (reply, Hint::NONE),
        Err(Message { text, hint }) => (NodeReply::Failed(text), hint),
    };
    write(encode(&ReplyEnvelope { id, reply, hint }).as_bytes());
}
