fn main() {
    // NCCL closes the library while threads that called it live on, and Rust leaves destructors of
    // its own on those threads. Their code must stay mapped.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Once `sumcast.enable` has loaded it by its path, NCCL finds it by this name.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnccl-net-sumcast.so");
    println!("cargo::rerun-if-changed=build.rs");
}
