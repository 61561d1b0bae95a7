fn main() {
    // The recipes are embedded, and a macro cannot watch a folder.
    println!("cargo::rerun-if-changed=../../images");
}
