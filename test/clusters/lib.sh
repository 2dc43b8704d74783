# shellcheck shell=bash
# Shared by the *-up.sh scripts; not a program.
#
# Each cluster lives in its own PID, mount and host-name namespace. The network is the host's.
# Inside, the host is called "localhost" and /etc/hosts knows 127.0.0.1 only, so no daemon can
# learn or use the host's outside address. The first process of the namespace (the "keeper") is
# recorded in DIR/pid; when it is killed, the kernel ends that cluster's daemons and jobs, and
# nothing else.
#
# A script sets NAME and DEFAULT_PORT, defines up, controller_start, controller_pids, list_jobs
# and fill, and then calls main "$@".

set -euo pipefail
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C

say() { echo "$NAME-up: $*" >&2; }
die() { say "$*"; exit 1; }

usage() {
	cat >&2 <<-END
		usage: $NAME-up.sh DIR [PORT_BASE]    start a cluster (default port base $DEFAULT_PORT); then: . DIR/env
		       $NAME-up.sh --stop DIR         end its daemons and jobs
		       $NAME-up.sh --hold DIR PORT_BASE    start, print "ready", and remove it all when standard input ends
		       $NAME-up.sh --controller DIR kill|start|freeze|thaw    stage an outage
		       $NAME-up.sh --jobs DIR         list all jobs so far: ID USER waiting|running|ended NAME
		       $NAME-up.sh --fill DIR         queue an hour's job of the account "other" for each host
	END
	exit 2
}

# need PROGRAM...
need() {
	local p
	for p in "$@" unshare pgrep ss; do
		command -v "$p" >/dev/null || die "$p is missing; run install.sh, which is beside this script"
	done
}

# need_ports COUNT: PORT .. PORT+COUNT-1 must be free.
need_ports() {
	[[ -z $(ss -Hltn "sport >= :$PORT and sport < :$((PORT + $1))") ]] ||
		die "a port in $PORT..$((PORT + $1 - 1)) is in use; give another PORT_BASE"
}

# wait_for SECONDS WHAT COMMAND...
wait_for() {
	local until=$((SECONDS + $1)) what=$2
	shift 2
	until "$@" >/dev/null 2>&1; do
		((SECONDS < until)) || die "timed out waiting for $what"
		sleep 0.2
	done
}

# A pid, the boot and the start time together name one process, even after the pid is reused.
birth() { echo "$(</proc/sys/kernel/random/boot_id)/$(awk '$3 != "Z" { print $22 }' "/proc/$1/stat" 2>/dev/null)"; }

running() {
	local born
	[[ -s $DIR/pid ]] && read -r KEEPER born <"$DIR/pid" && [[ $(birth "$KEEPER") == "$born" ]]
}
gone() { ! running; }

start_keeper() {
	unshare --pid --fork --mount-proc --uts true || die "cannot create namespaces (CAP_SYS_ADMIN is needed)"
	env -i -C / PATH="$PATH" setsid unshare --pid --fork --mount-proc --uts \
		bash -c 'while :; do sleep 86400 & wait; done' "$NAME-keeper" </dev/null >/dev/null 2>&1 &
	local parent=$!
	disown
	wait_for 10 "the namespace" pgrep -P "$parent" -x bash
	KEEPER=$(pgrep -P "$parent")
	echo "$KEEPER $(birth "$KEEPER")" >"$DIR/pid"
	echo '127.0.0.1 localhost' >"$DIR/etc/hosts"
	printf '%s: files\n' passwd group shadow hosts services protocols >"$DIR/etc/nsswitch.conf"
	inside mount --bind "$DIR/etc/hosts" /etc/hosts
	inside mount --bind "$DIR/etc/nsswitch.conf" /etc/nsswitch.conf
	inside sh -c 'echo localhost >/proc/sys/kernel/hostname'
	cp /etc/passwd /etc/group "$DIR/etc"
	inside mount --bind "$DIR/etc/passwd" /etc/passwd
	inside mount --bind "$DIR/etc/group" /etc/group
	add_user researcher 61001
	add_user other 61002
}

# wrapper FILE COMMAND [ENTRY]: write DIR/bin/FILE, which runs COMMAND in the cluster's namespaces.
wrapper() {
	cat >"$DIR/bin/$1" <<-END
		#!/bin/sh
		[ "\$(readlink /proc/$KEEPER/ns/pid)" = "$(readlink "/proc/$KEEPER/ns/pid")" ] ||
			{ echo "the cluster in $DIR is stopped" >&2; exit 125; }
		exec $(command -v nsenter) -t $KEEPER -m -u ${3:--p} env -C "\$PWD" $2 "\$@"
	END
	chmod 755 "$DIR/bin/$1"
}

# add_user NAME ID: an account that exists only inside. DIR/bin/as-NAME runs a command as it.
# DIR/bin/login-NAME does so as on a login node: with the cluster's settings, and outside its PID
# namespace, for which the command needs a /proc of its own.
add_user() {
	local home=$DIR/home/$1 become
	install -d -o "$2" -g "$2" "$home"
	install -o "$2" -g "$2" -m 644 /dev/null "$home/.bashrc" # OAR complains without one.
	echo "$1:x:$2:$2::$home:/bin/bash" >>"$DIR/etc/passwd"
	echo "$1:x:$2:" >>"$DIR/etc/group"
	become="HOME=$home USER=$1 LOGNAME=$1 setpriv --reuid $2 --regid $2 --clear-groups"
	wrapper "as-$1" "$become"
	wrapper "login-$1" "$become sh -c '. $DIR/env && exec \"\$@\"' login" "$(command -v unshare) --mount-proc"
}

# inside [VAR=VALUE]... COMMAND...: run in the cluster's namespaces, with a clean environment.
inside() { nsenter -t "$KEEPER" -p -m -u env -i PATH="$PATH" LC_ALL=C "$@" </dev/null; }

# spawn LOG [VAR=VALUE]... COMMAND...: the same, detached; its pid in there goes to run/LOG.pid.
spawn() {
	local log=$1
	shift
	inside sh -c 'f=$1; shift; setsid env "$@" & echo $! >"$f"' - "$DIR/run/$log.pid" "$@" >>"$DIR/log/$log.log" 2>&1
}

stop() {
	if running; then
		kill -KILL "$KEEPER"
		wait_for 30 "the cluster to end" gone
	fi
	rm -f "$DIR/pid" "$DIR/env"
}

signal_controller() {
	local pid signalled=
	# OAR's controller has helpers, which may have gone by now.
	for pid in $(controller_pids); do
		! inside kill "-$1" "$pid" 2>/dev/null || signalled=1
	done
	[[ $signalled ]]
}

# attach DIR: go on only if a cluster is running there.
attach() {
	DIR=$(realpath -m -- "$1")
	{ [[ -e $DIR/.$NAME-up ]] && running; } || die "no cluster is running in $DIR"
}

main() {
	(($#)) || usage
	((EUID == 0)) || die "run as root"
	case $1 in
	--stop)
		(($# == 2)) || usage
		DIR=$(realpath -m -- "$2")
		[[ -e $DIR/.$NAME-up ]] || die "$DIR was not made by this script"
		stop
		;;
	--controller)
		(($# == 3)) || usage
		attach "$2"
		case $3 in
		kill) signal_controller KILL ;;
		freeze) signal_controller STOP ;;
		thaw) signal_controller CONT ;;
		start)
			! signal_controller 0 2>/dev/null || die "the controller is running"
			controller_start
			;;
		*) usage ;;
		esac
		;;
	--jobs | --fill)
		(($# == 2)) || usage
		attach "$2"
		# shellcheck disable=SC1091
		. "$DIR/env"
		cd "$DIR/work"
		if [[ $1 == --fill ]]; then fill; else list_jobs | awk '!seen[$1]++' | sort -n; fi
		;;
	--hold)
		(($# == 3)) || usage
		DIR=$(realpath -m -- "$2")
		"$0" "$DIR" "$3" </dev/null
		trap 'stop; rm -rf "$DIR"' EXIT
		echo ready
		cat >/dev/null
		;;
	-*) usage ;;
	*)
		(($# <= 2)) || usage
		DIR=$(realpath -m -- "$1") PORT=${2:-$DEFAULT_PORT}
		[[ $DIR =~ ^[A-Za-z0-9/._-]{2,80}$ ]] || die "DIR must be at most 80 characters of A-Za-z0-9/._-"
		{ [[ $PORT =~ ^[1-9][0-9]{3,4}$ ]] && ((PORT >= 1024 && PORT <= 65000)); } || die "PORT_BASE must be in 1024..65000"
		[[ -e $DIR/.$NAME-up || -z $(ls -A "$DIR" 2>/dev/null) ]] || die "$DIR is not empty and was not made by this script"
		! running || die "a cluster is already running in $DIR"
		# Every start is a fresh cluster.
		rm -rf "${DIR:?}"/{bin,etc,home,log,run,state,work,env,pid}
		mkdir -p "$DIR"/{bin,etc,log,run,state}
		mkdir -m 1777 "$DIR/work"
		touch "$DIR/.$NAME-up"
		trap 'say "start failed; logs are in $DIR/log"; stop' EXIT
		up
		trap - EXIT
		say "ready after $SECONDS s; next: . $DIR/env"
		;;
	esac
}
