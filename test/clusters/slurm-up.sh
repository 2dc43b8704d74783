#!/bin/bash
# A throw-away Slurm cluster on 127.0.0.1, without slurmdbd. See README.md.
# Ports: PORT_BASE for slurmctld, then one for each node.
# Settings: LRM_NODES (2), LRM_CORES (16 a node), LRM_GPUS (0 a node; of type "fake"),
# LRM_SLURM_CONF (extra slurm.conf lines).
NAME=slurm DEFAULT_PORT=16810
# shellcheck source=lib.sh
. "$(dirname "$(realpath "$0")")/lib.sh"

controller_pids() { cat "$DIR/run/slurmctld.pid"; }

controller_start() {
	export SLURM_CONF=$DIR/etc/slurm.conf
	spawn slurmctld SLURM_CONF="$SLURM_CONF" slurmctld -D
	wait_for 60 slurmctld sh -c 'scontrol ping | grep -q "is UP"'
}

list_jobs() {
	inside SLURM_CONF="$SLURM_CONF" squeue -h -t all -o '%A %u %T %j' |
		awk '{ $3 = $3 == "PENDING" ? "waiting" : $3 ~ /ING$|SUSPENDED/ ? "running" : "ended"; print }'
	sed -E 's/^JobId=([0-9]+) UserId=([^(]*).* Name=(.*) JobState=.*/\1 \2 ended \3/' "$DIR/log/jobcomp.txt"
}

fill() {
	sinfo -h -N -p batch -o '%N %c' | while read -r host cores; do
		"$DIR/bin/as-other" sbatch -J filler -w "$host" -c "$cores" -t 60 -o /dev/null --wrap 'sleep 3600' </dev/null
	done
}

idle_nodes() { [[ $(sinfo -h -p batch -t idle -r -o %D) == "$1" ]]; }
completed() { [[ $(squeue -h -t all -j "$1" -o %T) == COMPLETED ]]; }

up() {
	local nodes=${LRM_NODES:-2} cores=${LRM_CORES:-16} gpus=${LRM_GPUS:-0} gres= i job
	need slurmctld slurmd sbatch munged
	need_ports $((nodes + 1))
	mkdir "$DIR/state/ctld"
	cat >"$DIR/etc/slurm.conf" <<-END
		ClusterName=c$PORT
		SlurmctldHost=localhost(127.0.0.1)
		SlurmctldPort=$PORT
		CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
		SlurmUser=root
		AuthType=auth/munge
		AuthInfo=socket=$DIR/run/munge.sock
		StateSaveLocation=$DIR/state/ctld
		SlurmdSpoolDir=$DIR/state/%n
		SlurmctldPidFile=$DIR/run/slurmctld.lock
		SlurmdPidFile=$DIR/run/slurmd-%n.lock
		SlurmdLogFile=$DIR/log/stepd-%n.log
		PlugStackConfig=$DIR/etc/plugstack.conf
		MailProg=/bin/true
		MpiDefault=none
		ProctrackType=proctrack/linuxproc
		TaskPlugin=task/none
		JobAcctGatherType=jobacct_gather/none
		JobCompType=jobcomp/filetxt
		JobCompLoc=$DIR/log/jobcomp.txt
		SelectType=select/cons_tres
		SelectTypeParameters=CR_Core
		SchedulerType=sched/backfill
		# Quicker than a site would set them (backfill every 30 s, 30 s from TERM to KILL).
		SchedulerParameters=bf_interval=2,sched_interval=2,batch_sched_delay=0
		KillWait=5
		ReturnToService=2
		# Believe the node sizes below, whatever the hardware.
		SlurmdParameters=config_overrides
	END
	if ((gpus)); then
		gres=Gres=gpu:fake:$gpus
		echo GresTypes=gpu >>"$DIR/etc/slurm.conf"
		for ((i = 0; i < gpus; i++)); do
			ln -s /dev/null "$DIR/state/gpu$i"
			echo "Name=gpu Type=fake File=$DIR/state/gpu$i"
		done >"$DIR/etc/gres.conf"
	fi
	for ((i = 1; i <= nodes; i++)); do
		echo "NodeName=n$i NodeHostname=n$i NodeAddr=127.0.0.1 Port=$((PORT + i))" \
			"Sockets=1 CoresPerSocket=$cores ThreadsPerCore=1 RealMemory=$((cores * 2048)) $gres"
	done >>"$DIR/etc/slurm.conf"
	printf '%s\n' 'PartitionName=batch Nodes=ALL Default=YES DefaultTime=60 MaxTime=2-0 State=UP' \
		"${LRM_SLURM_CONF:-}" >>"$DIR/etc/slurm.conf"

	start_keeper
	mungekey --create --keyfile "$DIR/etc/munge.key"
	# --force: munged otherwise insists on certain owners and modes for all of DIR's parents.
	spawn munged munged --foreground --force --origin=127.0.0.1 --socket="$DIR/run/munge.sock" \
		--key-file="$DIR/etc/munge.key" --pid-file="$DIR/run/munged.lock" --seed-file="$DIR/state/munge.seed"
	wait_for 20 munged munge -n -S "$DIR/run/munge.sock"
	controller_start
	for ((i = 1; i <= nodes; i++)); do
		mkdir "$DIR/state/n$i"
		spawn "slurmd-n$i" SLURM_CONF="$SLURM_CONF" slurmd -D -N "n$i"
	done
	wait_for 60 "the nodes" idle_nodes "$nodes"

	job=$(sbatch --parsable -J selftest -N "$nodes" -D "$DIR/log" -o selftest.out --wrap 'echo ran')
	wait_for 60 "the test job" completed "$job"
	grep -qx ran "$DIR/log/selftest.out"
	echo "export SLURM_CONF=$SLURM_CONF" >"$DIR/env"
}

main "$@"
