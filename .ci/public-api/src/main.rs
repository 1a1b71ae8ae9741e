//! Prints each public item in rustdoc's JSON, one a line.

fn main() -> public_api::Result<()> {
    let json = std::env::args().nth(1).expect("usage: list-public-api JSON");
    print!("{}", public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?);
    Ok(())
}
