# shellcheck shell=bash disable=SC2034  # The scripts that source this use its variables.
# What the Debian package and the RPM have in common. It reads the caller's arguments, BINARY and FOLDER.
# The manual and the completions come from running the binary, under qemu-user if it is foreign.
umask 022
export LC_ALL=C
project=$(readlink -f "$(dirname "$(readlink -f "$0")")/..")
name=neutron-ovn-vpn-agent
# Under the Python agent's name, apt would take any package of that agent for a newer version.
package=$name-rs

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

(($# == 2)) || fail "usage: ${0##*/} BINARY FOLDER"
[[ -f $1 && -x $1 ]] || fail "$1 is not a program"
binary=$(readlink -f "$1") folder=$2

case $(readelf --file-header "$binary" 2>/dev/null) in
*X86-64*) machine=x86_64 ;;
*AArch64*) machine=aarch64 ;;
*) fail "$1 is not an x86_64 or aarch64 binary" ;;
esac
agent=("$binary")
[[ $machine == "$(uname -m)" ]] || agent=("qemu-$machine" -L "/usr/$machine-linux-gnu" "$binary")
read -r found version _ < <("${agent[@]}" --version) || fail "$1 does not run"
[[ $found == "$name" ]] || fail "$1 is not $name"
glibc=$(readelf --version-info "$binary" | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -n 1) ||
    fail "$1 is not linked against glibc"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root
put() { install -D -m 644 "$1" "$root/$2"; }

# Puts the files under $root. Distributions differ in two places: lay_out LICENCE ZSH_FOLDER
lay_out() {
    local unit file page
    install -D "$binary" "$root/usr/bin/$name"
    for unit in "$project"/etc/systemd/*.service; do put "$unit" "usr/lib/systemd/system/${unit##*/}"; done
    for file in neutron_ovn_vpn_agent.ini prometheus/alerts.yaml grafana/dashboard.json policy/vpn-mover.yaml; do
        put "$project/etc/$file" "usr/share/$name/$file"
    done
    put "$project/LICENSE" "$1"
    # The pages keep their places, so that the links between them work.
    while read -r page; do
        put "$project/$page" "usr/share/doc/$package/$page"
    done < <(cd "$project" && find ./*.md docs -type f)
    mkdir -p "$root/usr/share/man/man1"
    "${agent[@]}" manual "$root/usr/share/man/man1"
    gzip -9n "$root"/usr/share/man/man1/*
    "${agent[@]}" completions bash | put /dev/stdin "usr/share/bash-completion/completions/$name"
    "${agent[@]}" completions zsh | put /dev/stdin "$2/_$name"
    "${agent[@]}" completions fish | put /dev/stdin "usr/share/fish/vendor_completions.d/$name.fish"
}
