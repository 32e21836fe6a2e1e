//! The ISO from which cloud-init's `NoCloud` source reads: ECMA-119, with Joliet's names.
//!
//! It has one folder and no dates, so the same files always give the same bytes.

use pvelink_model::text::without_bom;

const SECTOR: usize = 2048;
const LABEL: &str = "cidata";
/// After the system area, two volume descriptors and their terminator, each of the two trees has
/// a sector for each path table and one for its folder.
const FIRST_TREE: usize = 19;
const FIRST_FILE: usize = FIRST_TREE + 6;

/// The most that one file may hold.
pub const MAX_BYTES: usize = 16 << 20;

/// The files that cloud-init reads. None may be longer than [`MAX_BYTES`].
#[derive(Clone, Copy, Default)]
pub struct NoCloudSeed<'a> {
    pub meta_data: &'a str,
    pub network_config: &'a str,
    pub user_data: &'a str,
    pub vendor_data: &'a str,
}

impl NoCloudSeed<'_> {
    pub fn iso(&self) -> Vec<u8> {
        // Sorted by name. cloud-init ignores a disk that lacks `meta-data` or `user-data`.
        let files = [
            ("meta-data", self.meta_data, true),
            ("network-config", self.network_config, false),
            ("user-data", self.user_data, true),
            ("vendor-data", self.vendor_data, false),
        ];
        let (mut iso, mut extents) = (vec![0; FIRST_FILE * SECTOR], Vec::new());
        for (name, text, is_needed) in files {
            let text = without_bom(text);
            if is_needed || !text.is_empty() {
                extents.push((name, iso.len() / SECTOR, text.len()));
                iso.extend(text.as_bytes());
                iso.resize((iso.len() + 1).next_multiple_of(SECTOR), 0);
            }
        }
        let sectors = iso.len() / SECTOR;
        let mut put = |sector: usize, bytes: &[u8]| {
            iso[sector * SECTOR..][..bytes.len()].copy_from_slice(bytes);
        };
        for (index, tree) in [Tree::Primary, Tree::Joliet].into_iter().enumerate() {
            let tables = FIRST_TREE + 3 * index;
            let [little, big] = both_byte_orders(tables + 2);
            put(16 + index, &tree.descriptor(sectors, tables));
            put(tables, &[&[1, 0][..], &little, &[1, 0, 0, 0]].concat());
            put(tables + 1, &[&[1, 0][..], &big, &[0, 1, 0, 0]].concat());
            let own = [0, 1].map(|name| record(&[name], tables + 2, SECTOR, true));
            let files = extents
                .iter()
                .map(|(name, sector, size)| record(&tree.file_name(name), *sector, *size, false));
            put(tables + 2, &own.into_iter().chain(files).flatten().collect::<Vec<_>>());
        }
        put(18, b"\xffCD001\x01");
        iso
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tree {
    Primary,
    Joliet,
}

impl Tree {
    fn text(self, text: &str) -> Vec<u8> {
        match self {
            Self::Primary => text.into(),
            Self::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    /// Linux shows a primary name in lower case, and without the `.;1`.
    fn file_name(self, name: &str) -> Vec<u8> {
        match self {
            Self::Primary => self.text(&format!("{}.;1", name.to_uppercase())),
            Self::Joliet => self.text(name),
        }
    }

    /// ECMA-119, 8.4 and 8.5.
    fn descriptor(self, sectors: usize, tables: usize) -> Vec<u8> {
        let mut bytes = vec![0; SECTOR];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        let padded =
            |text: &str, length: usize| self.text(&format!("{text:length$}"))[..length].to_vec();
        put(0, if self == Self::Primary { b"\x01CD001\x01" } else { b"\x02CD001\x01" });
        put(8, &padded("", 32));
        put(40, &padded(LABEL, 32));
        put(80, &both_byte_orders(sectors).concat());
        put(88, if self == Self::Joliet { b"%/E" } else { &[0; 3] });
        // One volume in the set, which is the first, and the size of a block.
        put(120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
        put(132, &both_byte_orders(10).concat());
        put(140, &both_byte_orders(tables)[0]);
        put(148, &both_byte_orders(tables + 1)[1]);
        put(156, &record(&[0], tables + 2, SECTOR, true));
        put(190, &padded("", 623));
        for date in [813, 830, 847, 864] {
            put(date, &[b'0'; 16]);
        }
        put(881, &[1]);
        bytes
    }
}

/// Little-endian, then big-endian.
fn both_byte_orders(number: usize) -> [[u8; 4]; 2] {
    let number = u32::try_from(number).expect("the files are small");
    [number.to_le_bytes(), number.to_be_bytes()]
}

/// An entry of a folder: ECMA-119, 9.1.
fn record(name: &[u8], sector: usize, size: usize, is_folder: bool) -> Vec<u8> {
    let short = |number: usize| u8::try_from(number).expect("the names are short");
    let length = (33 + name.len()).next_multiple_of(2);
    let mut bytes = vec![short(length), 0];
    bytes.extend([both_byte_orders(sector), both_byte_orders(size)].concat().concat());
    // 1 January 1970.
    bytes.extend([70, 1, 1, 0, 0, 0, 0]);
    bytes.extend([if is_folder { 2 } else { 0 }, 0, 0, 1, 0, 0, 1, short(name.len())]);
    bytes.extend(name);
    bytes.resize(length, 0);
    bytes
}
