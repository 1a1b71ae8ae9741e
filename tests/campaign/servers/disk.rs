//! A small filesystem that `scripts/campaign` has mounted, and that can be filled.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

pub fn folder() -> PathBuf {
    crate::from_script("SMALL_DISK").into()
}

pub fn set_full(is_full: bool) {
    let mut ballast = File::create(folder().join("ballast")).unwrap();
    if is_full {
        // The schedule waits for this, and `io::copy` takes seconds in an unoptimized build on a busy machine.
        let zeros = vec![0; 1 << 20];
        let error = std::iter::repeat_with(|| ballast.write_all(&zeros)).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }
}
