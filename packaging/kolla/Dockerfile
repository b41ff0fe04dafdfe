# This agent in place of the Python one in Kolla's image. See docs/guides/deployment.md.
# The image's user, start-up scripts and IPsec daemon stay as they are.

# Its C library must be no newer than that of Kolla's image.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
# The neutron-ovn-vpn-agent image that the cloud runs now.
ARG KOLLA_IMAGE

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM ${KOLLA_IMAGE}
USER root
RUN set -eu; \
    if command -v dnf; then \
        dnf install -y libcap nftables; \
        dnf clean all; \
    else \
        apt-get update -q; \
        DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends libcap2-bin nftables; \
        apt-get clean; \
        rm -rf /var/lib/apt/lists/*; \
    fi

# The capabilities are only permitted, so that the agent still runs, and can name one that the engine withholds.
RUN --mount=type=bind,from=build,source=/out,target=/out \
    program=$(command -v neutron-ovn-vpn-agent) && \
    install -g neutron -m 0750 /out/bin/neutron-ovn-vpn-agent "$program" && \
    setcap cap_net_admin,cap_sys_admin,cap_net_bind_service,cap_net_raw,cap_dac_override,cap_setpcap=p "$program"
USER neutron
