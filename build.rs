fn main() {
    println!("cargo::rustc-check-cfg=cfg(reference)");
    println!("cargo::rerun-if-env-changed=FLOWTUNE_REFERENCE");
    if std::env::var_os("FLOWTUNE_REFERENCE").is_some() {
        println!("cargo::rustc-cfg=reference");
    }
}
