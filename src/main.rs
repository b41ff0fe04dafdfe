fn main() -> std::process::ExitCode {
    neutron_ovn_vpn_agent::cli::main()
}
