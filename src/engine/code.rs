//! Digests of the code behind each kind of stage, which `build.rs` makes.

/// For each file in `src/stages`: its name, its digest, and the modules that it reaches.
const KINDS: &[(&str, &str, &[&str])] = &include!(concat!(env!("OUT_DIR"), "/code.rs"));

pub fn digest(kind: &str) -> &'static str {
    KINDS.iter().find(|entry| entry.0 == kind).unwrap_or_else(|| panic!("the kind must be in src/stages/{kind}.rs")).1
}

/// The version, and a digest of the whole source.
pub fn build() -> String {
    format!("{}+{}", env!("CARGO_PKG_VERSION"), env!("FLOWTUNE_SOURCE"))
}
