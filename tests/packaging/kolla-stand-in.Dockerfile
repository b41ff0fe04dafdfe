# What packaging/kolla/Dockerfile meets in Kolla's Debian image: its user, its PATH, and strongSwan without VICI.
FROM localhost/base
ARG EXTRA_PACKAGES
RUN apt-get update -q && \
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
        passwd strongswan-charon strongswan-starter libstrongswan-standard-plugins $EXTRA_PACKAGES && \
    groupadd --gid 42435 neutron && useradd --uid 42435 --gid neutron neutron && \
    install -d -o neutron /etc/neutron && \
    install -D /bin/false /var/lib/kolla/venv/bin/neutron-ovn-vpn-agent
ENV PATH=/var/lib/kolla/venv/bin:$PATH
USER neutron
CMD ["kolla_start"]
