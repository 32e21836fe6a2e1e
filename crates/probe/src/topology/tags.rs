//! The VLAN tags on a frame.

use crate::RawFrame;

/// One VLAN tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag {
    /// [`Tag::DOT1Q`], or [`Tag::DOT1AD`] for the outer tag in some Q-in-Q networks.
    pub protocol: u16,
    pub vlan: u16,
}

impl Tag {
    pub const DOT1Q: u16 = 0x8100;
    pub const DOT1AD: u16 = 0x88a8;

    pub fn dot1q(vlan: u16) -> Self {
        Self { protocol: Self::DOT1Q, vlan }
    }
}

/// All the tags of one frame. There can be three: a guest's, its vnet's and a Q-in-Q zone's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tags {
    count: usize,
    /// The innermost first. Unused places hold the default.
    tags: [Tag; 3],
}

/// A frame's tags follow its two MACs.
const OFFSET: usize = 12;

impl Tags {
    /// The tags that a guest puts on the frames of `eth0`, or of `eth0.VLAN`.
    pub fn of_guest(vlan: Option<u16>) -> Self {
        vlan.and_then(|vlan| Self::default().with_outer(Tag::dot1q(vlan))).unwrap_or_default()
    }

    /// The reverse of [`Self::of_guest`]. It fails for other tags, such as Q-in-Q inside a guest.
    pub(crate) fn guest_vlan(self) -> Result<Option<u16>, Self> {
        let vlan = self.outer().map(|tag| tag.vlan);
        if self == Self::of_guest(vlan) { Ok(vlan) } else { Err(self) }
    }

    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    pub fn outer(self) -> Option<Tag> {
        Some(self.tags[self.count.checked_sub(1)?])
    }

    /// `None` if there is no room for another tag.
    pub(crate) fn with_outer(mut self, tag: Tag) -> Option<Self> {
        *self.tags.get_mut(self.count)? = tag;
        self.count += 1;
        Some(self)
    }

    pub(crate) fn without_outer(mut self) -> Option<Self> {
        self.count = self.count.checked_sub(1)?;
        self.tags[self.count] = Tag::default();
        Some(self)
    }

    /// Reads the tags of `frame`. Also returns the rest of it, from the `EtherType` on.
    pub(crate) fn read(frame: &[u8]) -> Option<(Self, &[u8])> {
        let mut rest = frame.get(OFFSET..)?;
        let mut tags = Self::default();
        while let Some((&[a, b, c, d], after)) = rest.split_first_chunk()
            && let protocol @ (Tag::DOT1Q | Tag::DOT1AD) = u16::from_be_bytes([a, b])
        {
            // VLAN 0 carries only a priority, and such a frame counts as untagged.
            match u16::from_be_bytes([c, d]) & 0x0fff {
                0 => {}
                4095 => return None,
                vlan => tags = tags.with_outer(Tag { protocol, vlan })?,
            }
            rest = after;
        }
        tags.tags[..tags.count].reverse();
        Some((tags, rest))
    }

    /// Puts these tags on an untagged frame.
    pub(crate) fn put_on(self, mut frame: RawFrame) -> RawFrame {
        for tag in &self.tags[..self.count] {
            let bytes = [tag.protocol.to_be_bytes(), tag.vlan.to_be_bytes()];
            frame.extend(bytes.into_iter().flatten());
            frame[OFFSET..].rotate_right(4);
        }
        frame
    }
}
