package sbatch

import "strings"

// A form is the lines between a script's #! and its command. Here one form takes one line, on which " ; " starts a
// further directive, and #SBATCH is left out.
func forms(list string) []string {
	var all []string
	for line := range strings.SplitSeq(strings.TrimSpace(list), "\n") {
		all = append(all, "#SBATCH "+strings.ReplaceAll(line, " ; ", "\n#SBATCH "))
	}
	return all
}

// accepted is read back from a held job.
var accepted = append(forms(`
--job-name=x --time=5
-J x -t 5
--job-name x --time 5
-Jx -t5 -c2
-J=x
-vvJx
    -c   3
--cpus-per-task=4    # four, not --cpus-per-task=8
-J a#b
-J "a#b c"
-J 'it is "so"'
-J a\#b
-J "a\"b"
-J 'a\\b'
--job-name="two words" # it's a comment
-J ab"c d"e
-J données
-J $USER-job
-J {name}
-J a ; -J b
-t 5 ; --time=7
--job=x --out=o.txt --err=e.txt --part=long --acco=lab --dep=singleton --arr=1-2
--cpus-per-t 2
--license=matlab:2
--array= ; --account=
-t 90
-t 30:15
-t 0:30
-t 1:02:03
-t 1:2:3
-t 36:00:00
-t 00:90:00
-t 1-2
-t 1-2:30
-t 1-02:30:15
-t 0-00:10:00
--mem=4G
--mem=4g
--mem=4GB
--mem=4gb
--mem=4000
--mem=500M
--mem=500mb
--mem=1500K
--mem=1T -p long
--mem=1G ; --mem=2G
--mem-per-cpu=100 -c 4
-N 2 --mem=1G
-N 2 -n 1
-N 2 -c 2
-N 1-2
--nodes=-4
-N 1 -n 4 -c 2
--tasks=2
--tasks-per-node=3 -N 2
-a 7
-a 0-9
-a 1-20%4
-a 1,5,9
-a 9,1,5,5
-a 1,3-6,10
-a 0-20:5
-a 0-21:5%2
-a [1-3]
-a [1-3]%2
-a [1-3%2]
-a 1-9:2,3-5%2
-a 0-30:2,0-30:3
-a 1,,3
-a 1-3%0
-a 1-3 ; -a 5-6
-p batch,long
-A lab -C fast
-C "fast&big"
--constraint=fast|big
-o out-%j.txt -e err-%j.txt
-o logs/%x.log
-o /dev/null
-o none
-e only.err
-a 1-2 -o %A_%a.out
-D /tmp
--chdir=sub/dir
-D /tmp -o x.out
--no-requeue
--no-requeue ; --requeue
--exclusive
--exclusive=user
-d singleton
-d afterok:1
-d AFTEROK:1
-d 1
-d afterany:1,singleton
-d after:1?afternotok:1
-x n1
--nodelist=n2
--tmp=0
-L matlab
--mail-type=BEGIN,END,FAIL,REQUE --mail-user=<you@example.org>
--export=ALL --open-mode=append --hint=nomultithread --wait-all-nodes=1
--signal=B:SIGUSR1@60 --begin=now+1hour
--signal=B:SIGINT@60 ; --signal=B:TERM@60
--mail-type=ALL ; --mail-type=all ; --mail-type=All ; --mail-type=begin,end,fail ; --mail-type=END
--requeue --uid=0 --gres-flags=enforce-binding --gpu-bind=closest
--qos=normal ; -q normal
--exclude=n1 --licenses=matlab:1
--reservation=course
--mem=0 --exclusive
-o %x.%J.out -e %N.%u.err
--time=1:00:00 # an hour ; --nodes 1 # one ; --partition batch
--wrap=ls`),
	"#SBATCH\t-c\t2",
	"#SBATCH -c 2   \t ",
	"#SBATCH-c 2",
	"#SBATCH\n#SBATCH # -c 2",
	"##SBATCH -c 2\n# SBATCH -c 3\n #SBATCH -c 4\n#sbatch -c 5",
	"\n  # a comment\n\t\n#SBATCH -c 2",
	"#SBATCH -c 2\nset -e\n#SBATCH -c 3\n#SBATCH --nonsense",
)

// refused is refused by both.
var refused = forms(`
--time=WALL_CLOCK_LIMIT_TAG
--time=
--time=1:2:3:4
--time=1-2-3
--nodes=NUM_NODES_TAG
--nodes=2-1
--ntasks=$N
--ntasks={{ntasks}}
--partition=<partition>
--account=<your account>
--mem=
--mem=lots
--mem=-1
--mem=x ; --mem=1G
--mem=1G ; --mem-per-cpu=1G
-c 0
-n 0
-c 2.5
-c=2
-c 2 cores
--job-name = x
-J two words
-J a\ b
-J "never closed
-J
-- -J x
--exclusive user
--exclusive=sometimes
--requeue=1
--tmie=5
--mem-per=1G
--n=3
-Z
-a 5-1
-a 1-5:0
-a a-b
--open-mode=sideways
--gpus-per-socket=1
-d sometime:1`)

// senseless is accepted by this Slurm while the job is held, which then fails it or drops a part of the value.
var senseless = forms(`
-a %2
-a 1-3%x
--gres=gpu:-1
--gpus=many
-d afterok:1,after:1?singleton`)

// partlyFilled leaves a machine with fewer processes than --ntasks-per-node. This Slurm holds cores for the missing ones
// too, and Souk does not.
var partlyFilled = forms(`
-n 5 --ntasks-per-node=3
-N 2 -n 4 --ntasks-per-node=4`)

// mended is refused by this Slurm, though its meaning is plain.
var mended = append(forms(`
--workdir=/tmp
--image=docker:ubuntu:22.04
--module=gpu
--mem=1.5G
-t 1h30m`),
	"#SBATCH -c 2\r",
	"#SBATCH -c 2\u00a0",
	"#SBATCH --mem=1G\u00a0\u00a0",
)

// sized is run, since Slurm multiplies these out only when it places the job. Hosts have 16 cores and 4 GPUs.
var sized = forms(`
-n 4 -c 2
--mem-per-cpu=1gb -n 3 -c 2
-n 6 --ntasks-per-node=3
-N 2 --ntasks-per-node=3 -c 2 --mem=1G
-N 2 -n 3 -c 2 --mem-per-cpu=100
--ntasks-per-node=4
--mincpus=4
--gres=gpu
--gres=gpu:2 -N 2
--gres=gpu:fake:3
--gres=gpu:fake
--gres=gpu:1 ; --gres=gpu:2
--gres=none
--gpus=3
-G fake:2
--gpus-per-node=2 -N 2
--gpus-per-node=fake:1
--gpus-per-node=2 --gpus=4
--gpus-per-task=1 -n 3
--gpus-per-task=fake:2 -N 2 --ntasks-per-node=2
--gpus-per-task=2 --gpus=4
--gpus-per-socket=2 --sockets-per-node=1
--gpus=2 --ntasks-per-gpu=2
-n 4 --ntasks-per-gpu=2
--gres=gpu:2 --cpus-per-gpu=3
--gres=gpu:2 --mem-per-gpu=1G`)

// firstLines all lead to the same directives.
var firstLines = []string{
	"#!/bin/bash -l", "#!/bin/sh", "#!/usr/bin/env bash", "#!/bin/tcsh", "#! /bin/bash", "#!/bin/bash  --login", "#! /bin/bash -l",
	"#!/usr/bin/bash", "#!/usr/bin/env python",
}

// heterogeneous is beyond Souk, which must say so.
const heterogeneous = "#SBATCH -c 2\n#SBATCH hetjob\n#SBATCH -c 4"

// moments are values of --begin and --deadline.
var moments = strings.Fields(`now+600 now+600seconds now+10minutes now+1hour now+2days now+1weeks 16:00 16:00:30 4:30PM
	midnight noon fika teatime tomorrow 2037-01-31 2037-01-31T08:00 2037-01-31T08:00:30 01/31/37 01/31/37-08:00 013137 01.31.37`)
