#!/bin/bash
# Puts Kubernetes, a container runtime and an ingress into the folder $1. It needs Debian and micromamba.
set -eu
[ ! -f "$1/installed" ] || [ ! -x "$1/conda/bin/traefik" ] || exit 0
rm -rf "$1" && mkdir -p "$1/debs" && cd "$1/debs"
micromamba create -q -y -p "$1/conda" -c conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd traefik >/dev/null
# Unpacked, not installed: installing would register services on the host.
apt-get update -qq
apt-get download -qq -o APT::Sandbox::User=root containerd runc containernetworking-plugins busybox-static \
  nftables libnftables1 libnftnl11 libmnl0 libxtables12 libjansson4 libedit2 libseccomp2
for deb in *.deb; do dpkg -x "$deb" "$1/root"; done
chmod -R a+rX "$1"
touch "$1/installed"
