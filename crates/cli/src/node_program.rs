//! The program that runs on the nodes, which the build script embeds.

use pvelink_connect::NodeProgram;

pub const NODE_PROGRAM: NodeProgram = NodeProgram {
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/node")),
    sha256: env!("NODE_SHA256"),
};
