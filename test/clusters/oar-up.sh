#!/bin/bash
# A throw-away OAR 2 cluster on 127.0.0.1, with its own PostgreSQL and sshd. See README.md.
# Ports: PORT_BASE for the server (Almighty), PORT_BASE+1 for sshd, PORT_BASE+2 for PostgreSQL.
# Settings: LRM_NODES (2), LRM_CORES (16 a node), LRM_GPUS (0 a node; of model "fake").
#
# OAR's commands are setuid and read only /etc/oar/oar.conf, so DIR/etc/oar is mounted there inside
# the cluster's namespace, and DIR/bin holds wrappers that enter it. OAR refuses jobs from root: the
# user commands run as "oaruser", an account that exists only in there.
NAME=oar DEFAULT_PORT=16660
# shellcheck source=lib.sh
. "$(dirname "$(realpath "$0")")/lib.sh"

as() {
	local user=$1
	shift
	inside setpriv --reuid "$user" --regid "$user" --init-groups "$@"
}

# The server is a family of processes; spawn made its first the leader of them all.
controller_pids() { inside pgrep -s "$(<"$DIR/run/almighty.pid")" || true; }

controller_start() {
	PORT=$(sed -n 's/^SERVER_PORT="\(.*\)"/\1/p' "$DIR/etc/oar/oar.conf")
	spawn almighty /usr/sbin/Almighty
	wait_for 60 Almighty listening "$PORT"
}

list_jobs() {
	"$DIR/bin/oarstat" -J --sql true | perl -MJSON -0777 -ne '
		for (values %{ from_json($_) }) {
			my $state = $_->{state} =~ /Terminated|^Error/ ? "ended" : $_->{state} =~ /Running|Finishing/ ? "running" : "waiting";
			print "$_->{Job_Id} $_->{owner} $state $_->{name}\n";
		}'
}

fill() {
	for _ in $("$DIR/bin/oarnodes" -l); do
		"$DIR/bin/as-other" oarsub -n filler -l nodes=1,walltime=1 -O /dev/null -E /dev/null 'sleep 3600'
	done
}

listening() { [[ -n $(ss -Hltn "sport = :$1") ]]; }
terminated() { "$DIR/bin/oarstat" -s -j "$1" | grep -q Terminated; }

# on_loopback FILE: OAR has no setting for the address it listens on; mount an edited copy over FILE.
on_loopback() {
	local copy=$DIR/etc/${1##*/}
	cp -p "$1" "$copy"
	sed -i 's/IO::Socket::INET->new(/&LocalAddr => "127.0.0.1", /' "$copy"
	! cmp -s "$1" "$copy" || die "found no listening socket in $1"
	inside mount --bind "$copy" "$1"
}

# user_command NAME: for root it acts as oaruser. A plain account is inside already.
user_command() {
	cat >"$DIR/bin/$1" <<-END
		#!/bin/sh
		[ "\$(/usr/bin/id -u)" = 0 ] || exec /usr/bin/$1 "\$@"
		exec $DIR/bin/as-oaruser /usr/bin/$1 "\$@"
	END
	chmod 755 "$DIR/bin/$1"
}

up() {
	local nodes=${LRM_NODES:-2} cores=${LRM_CORES:-16} gpus=${LRM_GPUS:-0} etc=$DIR/etc/oar home=$DIR/state/oar pg password c i job
	need /usr/sbin/Almighty oarsub sshd psql
	need_ports 3
	pg=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
	password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')

	mkdir -p "$etc" "$home/.ssh" /run/sshd
	mkdir -m 700 "$DIR/state/pg"
	install -m 600 /dev/null "$etc/oar.conf"
	cat >"$etc/oar.conf" <<-END
		DB_TYPE="Pg"
		DB_HOSTNAME="127.0.0.1"
		DB_PORT="$((PORT + 2))"
		DB_BASE_NAME="oar"
		DB_BASE_LOGIN="oar"
		DB_BASE_PASSWD="$password"
		DB_BASE_LOGIN_RO="oar"
		DB_BASE_PASSWD_RO="$password"
		SERVER_HOSTNAME="127.0.0.1"
		SERVER_PORT="$PORT"
		DEPLOY_HOSTNAME="127.0.0.1"
		COSYSTEM_HOSTNAME="127.0.0.1"
		OPENSSH_CMD="/usr/bin/ssh -p $((PORT + 1)) -e none"
		PINGCHECKER_SENTINELLE_SCRIPT_COMMAND="/usr/lib/oar/sentinelle.pl -t 30 -w 20"
		DETACH_JOB_FROM_SERVER="1"
		OAR_RUNTIME_DIRECTORY="/var/lib/oar"
		LOG_FILE="/var/lib/oar/oar.log"
		LOG_LEVEL="2"
		OARSUB_DEFAULT_RESOURCES="/resource_id=1"
		OARSUB_NODES_RESOURCES="network_address"
		OARSTAT_DEFAULT_OUTPUT_FORMAT="2"
		SCHEDULER_RESOURCE_ORDER="network_address ASC, resource_id ASC"
		SCHEDULER_JOB_SECURITY_TIME="1"
		SCHEDULER_MIN_TIME_BETWEEN_2_CALLS="1"
	END
	echo "$password" >"$DIR/state/pg/password"
	cp /etc/oar/scheduler_quotas.conf "$etc"
	cp -p /var/lib/oar/.{bash_oar,bashrc,batch_job_bashrc} "$home"
	ln -s ../state/oar/oar.log "$DIR/log/oar.log"

	ssh-keygen -q -t ed25519 -N '' -C '' -f "$etc/host_key"
	ssh-keygen -q -t ed25519 -N '' -C '' -f "$home/.ssh/id_ed25519"
	echo "environment=\"OAR_KEY=1\" $(<"$home/.ssh/id_ed25519.pub")" >"$home/.ssh/authorized_keys"
	echo "* $(<"$etc/host_key.pub")" >"$home/.ssh/known_hosts"
	printf '%s\n' 'HostName 127.0.0.1' 'BatchMode yes' 'KexAlgorithms curve25519-sha256' >"$home/.ssh/config"
	printf '%s\n' "ListenAddress 127.0.0.1:$((PORT + 1))" 'HostKey /etc/oar/host_key' 'PidFile none' \
		'AddressFamily inet' 'AllowUsers oar' 'AuthenticationMethods publickey' 'PermitUserEnvironment OAR_KEY' \
		'AcceptEnv OAR_CPUSET OAR_JOB_USER' 'DisableForwarding yes' 'MaxStartups 200' >"$etc/sshd_config"
	chown -R oar:oar "$home" "$etc/oar.conf"
	chown -R postgres:postgres "$DIR/state/pg"

	start_keeper
	add_user oaruser 61000
	for ((i = 1; i <= nodes; i++)); do echo "127.0.0.1 n$i"; done >>"$DIR/etc/hosts"
	inside sh -ec "mount --bind $etc /etc/oar; mount --bind $home /var/lib/oar
		mount --bind $DIR/state/pg /var/lib/postgresql"
	on_loopback /usr/lib/oar/Almighty
	# An idle scheduler looks for jobs that are due once a minute. Write in place: the copy is mounted.
	c=$(sed -E 's/^(my \$(schedulertimeout|read_commands_timeout) =) [0-9]+/\1 4/' "$DIR/etc/Almighty")
	echo "$c" >"$DIR/etc/Almighty"
	on_loopback /usr/share/perl5/OAR/Sub.pm
	for c in oarsub oardel oarstat oarnodes oarhold oarresume oarwalltime; do user_command "$c"; done
	for c in oarnodesetting oarnotify oarproperty; do wrapper "$c" "/usr/sbin/$c"; done

	as postgres "$pg/initdb" --no-sync -U oar -A scram-sha-256 --pwfile /var/lib/postgresql/password \
		-D /var/lib/postgresql/data >"$DIR/log/setup.log" 2>&1
	# --ipc, mmap: leave no shared memory behind when the cluster is killed.
	spawn postgres unshare --ipc setpriv --reuid postgres --regid postgres --init-groups "$pg/postgres" \
		-D /var/lib/postgresql/data -h 127.0.0.1 -p $((PORT + 2)) -k '' -F -c dynamic_shared_memory_type=mmap
	spawn sshd /usr/sbin/sshd -D -e -f /etc/oar/sshd_config
	wait_for 30 PostgreSQL "$pg/pg_isready" -h 127.0.0.1 -p $((PORT + 2))
	wait_for 30 sshd listening $((PORT + 1))
	{
		echo 'CREATE DATABASE oar;'
		echo '\c oar'
		cat /usr/lib/oar/database/{pg_structure,default_data,pg_default_admission_rules}.sql
		echo "ALTER TABLE resources ADD core integer;
			INSERT INTO resources (network_address, core, state, state_num)
			SELECT 'n' || (1 + i / $cores), i + 1, 'Alive', 1 FROM generate_series(0, $((nodes * cores - 1))) i;
			ALTER TABLE resources ADD memnode integer DEFAULT $((cores * 2048));"
		((gpus == 0)) || echo "ALTER TABLE resources ADD gpu integer, ADD gpu_model text DEFAULT 'fake';
			UPDATE resources SET gpu = 1 + (core - 1) * $gpus / $cores;"
	} | PGPASSWORD=$password "$pg/psql" -qX -v ON_ERROR_STOP=1 -h 127.0.0.1 -p $((PORT + 2)) \
		-U oar postgres >>"$DIR/log/setup.log" 2>&1
	controller_start

	job=$(cd / && "$DIR/bin/oarsub" -n selftest -l "nodes=$nodes,walltime=0:2" -d "$DIR/home/oaruser" -O selftest.out 'echo ran' |
		sed -n 's/^OAR_JOB_ID=//p')
	wait_for 90 "the test job" terminated "$job"
	grep -qx ran "$DIR/home/oaruser/selftest.out"
	printf 'export %s\n' "PATH=$DIR/bin:\$PATH" "OARCONFFILE=$etc/oar.conf" >"$DIR/env"
}

main "$@"
