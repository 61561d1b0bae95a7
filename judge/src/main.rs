fn main() -> std::process::ExitCode {
    ceteris_judge::main()
}
