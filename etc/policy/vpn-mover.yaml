# For Neutron's policy.yaml: lets a user with the `service` role, and not `admin`, move VPN routers.
# That role can already see every project's routers and ports, and change a port's host.
get_agent: rule:admin_only or role:service
get_vpn-agents: rule:admin_only or role:service
get_vpn-routers: rule:admin_only or role:service
create_vpn-router: rule:admin_only or role:service
delete_vpn-router: rule:admin_only or role:service
