//! Turns the one feature that names the server into tests for "this version or later".

fn main() {
    let has_feature = |major: &u32| std::env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some();
    let server = (15..=18).find(has_feature).unwrap_or(0);
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=WARM_SERVER_MAJOR={server}");
    for major in 16..=18 {
        println!("cargo::rustc-check-cfg=cfg(since_pg{major})");
        if server >= major {
            println!("cargo::rustc-cfg=since_pg{major}");
        }
    }
}
