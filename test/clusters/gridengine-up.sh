#!/bin/bash
# A throw-away Grid Engine cell on 127.0.0.1: queue all.q, parallel environments smp and mpi.
# See README.md. Ports: PORT_BASE for sge_qmaster, PORT_BASE+1 for sge_execd.
# Settings: LRM_NODES (1), LRM_CORES (32 slots a host), LRM_GPUS (0 a host; of gpu_type "fake").
# The first host is localhost. Grid Engine tells hosts apart by address, so nN is at 127.0.0.N.
NAME=gridengine DEFAULT_PORT=16440
# shellcheck source=lib.sh
. "$(dirname "$(realpath "$0")")/lib.sh"

LIB=/usr/lib/gridengine SHARE=/usr/share/gridengine

# Grid Engine has no setting for the address it listens on, so its daemons get this preloaded.
# They listen on, and call from, 127.0.0.$LRM_HOST.
build_loopback_shim() {
	gcc -shared -fPIC -O -o "$DIR/bin/loopback.so" -x c - <<-'END'
		#define _DEFAULT_SOURCE
		#include <netinet/in.h>
		#include <stdlib.h>
		#include <sys/syscall.h>
		#include <unistd.h>
		static in_addr_t self(void) {
		    const char *n = getenv("LRM_HOST");
		    return htonl(INADDR_LOOPBACK - 1 + (n ? atoi(n) : 1));
		}
		int connect(int fd, const struct sockaddr *addr, socklen_t len) {
		    struct sockaddr_in from = {.sin_family = AF_INET, .sin_addr.s_addr = self()};
		    if (addr && addr->sa_family == AF_INET)
		        syscall(SYS_bind, fd, &from, sizeof from);
		    return syscall(SYS_connect, fd, addr, len);
		}
		int bind(int fd, const struct sockaddr *addr, socklen_t len) {
		    struct sockaddr_in in;
		    if (addr && len >= sizeof in && addr->sa_family == AF_INET) {
		        in = *(const struct sockaddr_in *)addr;
		        if (in.sin_addr.s_addr == htonl(INADDR_ANY))
		            in.sin_addr.s_addr = self();
		        return syscall(SYS_bind, fd, &in, sizeof in);
		    }
		    return syscall(SYS_bind, fd, addr, len);
		}
	END
}

# with KEY VALUE...: copy "key value" lines from stdin, with those keys replaced.
with() {
	local script=
	while (($#)); do
		script+="s|^$1[[:space:]].*|$1 $2|;"
		shift 2
	done
	sed -e ':a' -e '/\\$/{N;s/\\\n *//;ba}' -e "$script"
}

host_name() { if (($1 == 1)); then echo localhost; else echo "n$1"; fi; }

# daemon NAME HOST_NUMBER
daemon() {
	# SGE_ND: stay in the foreground.
	spawn "$1-$2" unshare --uts sh -c "hostname $(host_name "$2") && . $DIR/etc/settings &&
		SGE_ND=1 LRM_HOST=$2 LD_PRELOAD=$DIR/bin/loopback.so exec $LIB/sge_$1"
}

controller_pids() { cat "$DIR/run/qmaster-1.pid"; }

controller_start() {
	. "$DIR/etc/settings"
	daemon qmaster 1
	wait_for 60 sge_qmaster qconf -sh
}

# A restart empties the list of finished jobs, and the accounting file lacks those that never ran.
list_jobs() {
	qstat -u '*' -s prsz -xml | awk -F '[<>]' '
		$2 == "JB_job_number" { id = $3 } $2 == "JB_name" { name = $3 } $2 == "JB_owner" { user = $3 }
		$2 == "state" { print id, user, $3 ~ /z/ ? "ended" : $3 ~ /q/ ? "waiting" : "running", name }'
	awk -F : '!/^#/ { print $6, $4, "ended", $5 }' "$SGE_ROOT/default/common/accounting"
}

fill() {
	local slots
	slots=$(qconf -sq all.q | awk '$1 == "slots" { print $2 }')
	for _ in $(qconf -sel); do
		"$DIR/bin/as-other" qsub -N filler -pe smp "$slots" -l h_rt=3600 -o /dev/null -j y -b y sleep 3600
	done
}

# add_pe NAME ALLOCATION_RULE
add_pe() {
	printf '%s\n' "pe_name $1" 'slots 99999' 'user_lists NONE' 'xuser_lists NONE' 'start_proc_args NONE' \
		'stop_proc_args NONE' "allocation_rule $2" 'control_slaves FALSE' 'job_is_first_task TRUE' \
		'urgency_slots min' 'accounting_summary FALSE' 'qsort_args NONE' >"$DIR/etc/pe"
	qconf -Ap "$DIR/etc/pe"
}

hosts_ready() { [[ $(qstat -f -q all.q | awk '/^all\.q@/ && NF == 5' | wc -l) == "$1" ]]; }

up() {
	local nodes=${LRM_NODES:-1} slots=${LRM_CORES:-32} gpus=${LRM_GPUS:-0} root=$DIR/state/sge etc=$DIR/etc
	local hosts=localhost arch names d i job
	need $LIB/sge_qmaster $LIB/sge_execd qsub gcc
	need_ports 2
	build_loopback_shim
	arch=$($SHARE/util/arch)
	mkdir -p "$root"/{default/common,bin,lib,utilbin} "$DIR"/state/{db,qmaster/job_scripts,execd}
	ln -s $SHARE/util "$root/util"
	for d in bin lib utilbin; do ln -s $LIB "$root/$d/$arch"; done
	printf 'export %s\n' "SGE_ROOT=$root" SGE_CELL=default "SGE_QMASTER_PORT=$PORT" \
		"SGE_EXECD_PORT=$((PORT + 1))" >"$etc/settings"
	. "$etc/settings"
	echo localhost >"$root/default/common/act_qmaster"
	# Clients outside the namespace give the real host name; it has to count as "localhost".
	names=$({ hostname; hostname -s; hostname -f || true; } | sort -u | sed '/^localhost$/d' | xargs)
	echo "localhost $names" >"$root/default/common/host_aliases"
	with admin_user none ignore_fqdn true spooling_params "$DIR/state/db" binary_path "$root/bin" \
		qmaster_spool_dir "$DIR/state/qmaster" <$SHARE/default-bootstrap >"$root/default/common/bootstrap"
	# min_uid, min_gid: let root submit. accounting_flush_time: make qacct current (else 15 s late).
	with execd_spool_dir "$DIR/state/execd" mailer /bin/true administrator_mail none min_uid 0 min_gid 0 \
		load_report_time 00:00:05 loglevel log_info finished_jobs 10000 \
		reporting_params 'accounting=true reporting=false flush_time=00:00:15 accounting_flush_time=00:00:00' \
		<$SHARE/default-configuration >"$etc/global"

	start_keeper
	echo "127.0.0.1 localhost $names" >"$etc/hosts"
	for ((i = 2; i <= nodes; i++)); do
		echo "127.0.0.$i n$i" >>"$etc/hosts"
		hosts+=" n$i"
	done
	inside sh -ec ". $etc/settings
		$LIB/spoolinit berkeleydb libspoolb $DIR/state/db init
		$LIB/spooldefaults configuration $etc/global
		$LIB/spooldefaults complexes $SHARE/util/resources/centry
		$LIB/spooldefaults usersets $SHARE/util/resources/usersets
		$LIB/spooldefaults managers root" >"$DIR/log/setup.log" 2>&1
	ln -s ../state/qmaster/messages "$DIR/log/qmaster.messages"
	ln -s ../state/execd/localhost/messages "$DIR/log/execd.messages"
	controller_start

	{
		inside sh -c ". $etc/settings && qconf -as ${hosts// /,}"
		qconf -ssconf | with schedule_interval 0:0:2 flush_submit_sec 1 flush_finish_sec 1 \
			max_reservation 32 default_duration 1:0:0 job_load_adjustments NONE schedd_job_info true >"$etc/scheduler"
		qconf -Msconf "$etc/scheduler"
		add_pe smp '$pe_slots'
		add_pe mpi '$round_robin'
		qconf -sq | with qname all.q hostlist "$hosts" slots "$slots" pe_list "smp mpi" load_thresholds NONE \
			shell /bin/sh shell_start_mode unix_behavior notify 00:00:05 >"$etc/all.q"
		qconf -Aq "$etc/all.q"
		# A job's end kills every process with its extra group id, and the hosts see each other's processes.
		for ((i = 2; i <= nodes; i++)); do
			echo "gid_range $((40000 + 1000 * i))-$((40999 + 1000 * i))" >"$etc/n$i"
			inside sh -c ". $etc/settings && qconf -Aconf $etc/n$i"
		done
		if ((gpus)); then
			{
				qconf -sc
				printf '%s\n' 'gpu gpu INT <= YES YES 0 0' 'gpu_type gpu_type RESTRING == YES NO NONE 0'
			} >"$etc/complexes"
			qconf -Mc "$etc/complexes"
			for d in $hosts; do qconf -rattr exechost complex_values "gpu=$gpus,gpu_type=fake" "$d"; done
		fi
	} >>"$DIR/log/setup.log" 2>&1
	for ((i = 1; i <= nodes; i++)); do daemon execd "$i"; done
	wait_for 60 "the hosts" hosts_ready "$nodes"

	job=$(qsub -terse -N selftest -wd "$DIR/log" -o selftest.out -j y -b y echo ran)
	wait_for 60 "the test job" qacct -j "$job"
	grep -qx ran "$DIR/log/selftest.out"
	cp "$etc/settings" "$DIR/env"
}

main "$@"
