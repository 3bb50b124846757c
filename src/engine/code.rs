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

#[cfg(test)]
mod tests {
    use super::*;

    fn reaches(kind: &str, unit: &str) -> bool {
        KINDS.iter().find(|entry| entry.0 == kind).unwrap().2.contains(&unit)
    }

    #[test]
    fn editing_a_model_retrains_and_editing_the_report_does_not() {
        for unit in ["models", "tensor", "train", "fields", "stages::training"] {
            assert!(reaches("pretrain", unit) && reaches("dpo", unit), "{unit}");
        }
        for unit in ["report", "stages::report", "stages::evaluate", "formats", "engine", "cli"] {
            assert!(!reaches("pretrain", unit) && !reaches("dpo", unit), "{unit}");
        }
        assert!(reaches("report", "report") && !reaches("report", "models") && !reaches("ingest", "models"));
    }
}
