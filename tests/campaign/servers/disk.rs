//! A small filesystem that `scripts/campaign` has mounted, and that can be filled.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

pub fn folder() -> PathBuf {
    crate::from_script("SMALL_DISK").into()
}

pub fn set_full(is_full: bool) {
    let mut ballast = File::create(folder().join("ballast")).unwrap();
    if is_full {
        assert_eq!(io::copy(&mut io::repeat(0), &mut ballast).unwrap_err().kind(), ErrorKind::StorageFull);
    }
}
