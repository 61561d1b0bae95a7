fn main() {
    // The examples are embedded, and a macro cannot watch a folder.
    println!("cargo::rerun-if-changed=../fixtures");
    println!("cargo::rerun-if-changed=../plans");
}
