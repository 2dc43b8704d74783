#!/bin/bash
# Installs what the cluster tests need on Debian 12, without starting any service. Run it as root.
set -euo pipefail

packages=(
	util-linux procps iproute2 openssh-server openssh-client sudo
	slurmctld slurmd slurm-client munge
	gridengine-master gridengine-exec gridengine-client gcc libc6-dev
	oar-server oar-server-pgsql oar-user oar-user-pgsql oar-node postgresql libjson-perl
	chromium
)
# Debian 12 has no HTCondor. conda-forge has its client tools, which are enough for condor_submit -dry-run.
condor=${XDG_CACHE_HOME:-$HOME/.cache}/souk-htcondor

die() { echo "install.sh: $*" >&2; exit 1; }

install_packages() (
	missing=()
	for p in "${packages[@]}"; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$p" 2>/dev/null) == installed ]] || missing+=("$p")
	done
	((${#missing[@]})) || exit 0
	((EUID == 0)) || die "run as root, to install ${missing[*]}"
	policy=/usr/sbin/policy-rc.d verdict=0
	if [[ -e $policy ]]; then
		"$policy" slurmctld start || verdict=$?
		((verdict == 101)) || die "$policy lets services start; install ${missing[*]} by hand"
	else
		trap 'rm -f "$policy"' EXIT
		printf '#!/bin/sh\nexit 101\n' >"$policy"
		chmod 755 "$policy"
	fi
	export DEBIAN_FRONTEND=noninteractive
	apt-get -q update
	apt-get -q -y -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}"
)

install_condor() {
	[[ ! -x $condor/bin/condor_submit ]] || return 0
	command -v micromamba >/dev/null || die "micromamba is needed, to get HTCondor from conda-forge"
	micromamba create -q -y -p "$condor" -c conda-forge htcondor
}

install_packages
install_condor
