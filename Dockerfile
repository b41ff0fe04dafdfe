# The agent with one IPsec daemon, for OpenStack-Helm or any container engine. See docs/guides/deployment.md.

# Its C library must be no newer than the base's.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
# Debian 12 or Ubuntu 24.04, or later.
ARG BASE_IMAGE=debian:trixie-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM ${BASE_IMAGE}
# strongswan or libreswan.
ARG IPSEC=strongswan
ARG EXTRA_PACKAGES=""
USER root

# OpenStack-Helm's init containers also run this image, and use bash, coreutils and hostname.
# Of strongSwan's extra plugins AES-CMAC and AES-XCBC need three. Their package would add curl, udev and systemd.
RUN set -eu; \
    case "$IPSEC" in \
    strongswan) daemon="strongswan-charon strongswan-swanctl libstrongswan-standard-plugins" ;; \
    libreswan) daemon="libreswan" ;; \
    *) echo "IPSEC must be strongswan or libreswan, not '$IPSEC'" >&2; exit 1 ;; \
    esac; \
    apt-get update -q; \
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
        $daemon bash ca-certificates coreutils ethtool hostname libcap2-bin nftables passwd $EXTRA_PACKAGES; \
    if [ "$IPSEC" = strongswan ]; then \
        extra=$(mktemp -d); \
        (cd "$extra"; apt-get download libstrongswan-extra-plugins; dpkg-deb --extract ./*.deb .; \
            find etc usr/lib -regextype egrep -regex '.*[/-](cmac|kdf|xcbc)\.(conf|so)' -exec cp --parents -t / {} +); \
        rm -r "$extra"; \
    fi; \
    apt-get clean; \
    rm -rf /var/lib/apt/lists/*; \
    getent group neutron || groupadd --gid 42424 neutron; \
    getent passwd neutron || useradd --uid 42424 --gid neutron --home-dir /var/lib/neutron --shell /usr/sbin/nologin neutron; \
    install -d -o neutron -g neutron -m 0750 /etc/neutron /var/lib/neutron

# Even a privileged container gives a user other than root no capabilities, so the file carries them.
# They are only permitted, so that the file can be run in a container that withholds the optional CAP_SETPCAP.
# A COPY would store the binary twice: once without them, and once with.
RUN --mount=type=bind,from=build,source=/out,target=/out \
    install -g neutron -m 0750 /out/bin/neutron-ovn-vpn-agent /usr/local/bin/ && \
    setcap cap_net_admin,cap_sys_admin,cap_net_bind_service,cap_net_raw,cap_dac_override,cap_setpcap=p \
        /usr/local/bin/neutron-ovn-vpn-agent

# A Neutron image as the base has the Python agent under the same name.
ENV PATH=/usr/local/bin:$PATH
USER 42424
CMD ["neutron-ovn-vpn-agent", "--config-file", "/etc/neutron/neutron.conf", "--config-file", "/etc/neutron/neutron_ovn_vpn_agent.ini"]
