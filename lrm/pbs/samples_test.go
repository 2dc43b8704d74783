package pbs

import "github.com/souk/souk/test/drivertest"

// sample is a made-up site, in the form in which its commands are documented to print it.
type sample struct{ version, server, queues, nodes, jobs string }

func (s sample) commands() map[string]string {
	return map[string]string{
		"qstat": "case $1 in --version) " + drivertest.Print(s.version) + ";; -B) " + drivertest.Print(s.server) +
			";; -Q) " + drivertest.Print(s.queues) + ";; *) " + drivertest.Print(s.jobs) + ";; esac",
		"pbsnodes": drivertest.Print(s.nodes),
		"qselect":  drivertest.Print("11.head\n12.head\n"),
		"qsub":     drivertest.Print("Welcome to the cluster\n77.head\n"),
		"qdel":     "",
	}
}

var pro = sample{
	version: "pbs_version = 23.06.06\n",
	server: `Server: head
    server_state = Active
    default_queue = route
    resources_max.walltime = 96:00:00
`,
	queues: `Queue: route
    queue_type = Route
    route_destinations = short,route,far@elsewhere
    enabled = True
    started = True

Queue: short
    queue_type = Execution
    from_route_only = True
    resources_max.walltime = 04:00:00
    default_chunk.Qlist = cpu
    enabled = True
    started = True

Queue: gpu
    queue_type = Execution
    resources_default.walltime = 01:00:00
    hasnodes = True
    enabled = True
    started = False

Queue: R5
    queue_type = Execution
`,
	nodes: `c1
     Mom = c1.example.org
     state = free
     resources_available.host = c1
     resources_available.ncpus = 0

c1[0]
     state = job-busy
     resources_available.host = c1
     resources_available.mem = 33554432kb
     resources_available.ncpus = 8
     resources_available.Qlist = big,cpu
     resources_assigned.ncpus = 8

c1[1]
     state = free
     resources_available.host = c1
     resources_available.mem = 32gb
     resources_available.ncpus = 8
     resources_available.Qlist = big,cpu
     resources_assigned.ncpus = 0

c2
     state = state-unknown,down
     resources_available.ncpus = 16
     resources_available.Qlist = cpu

g1
     state = free
     resources_available.gputype = A100
     resources_available.ncpus = 32
     resources_available.ngpus = 4
     resources_assigned.ncpus = 2
     resources_assigned.ngpus = 1
     queue = gpu
`,
	jobs: `Job Id: 11.head
    Job_Name = souk-1-
	1
    resources_used.walltime = 00:15:00
    job_state = R
    queue = short
    exec_host = c1/0*8
    Resource_List.ncpus = 8
    Resource_List.select = 1:ncpus=8
    Resource_List.walltime = 01:00:00
    Variable_List = PBS_O_HOME=/home/alice,BASH_FUNC_f%%=() {
 job_state = C
}

Job Id: 12.head
    Job_Name = souk-1-2
    job_state = Q
    queue = short
    Resource_List.ncpus = 64
    comment = Can Never Run: Insufficient amount of resource: ncpus (R: 64 A: 1
	6 T: 16)

Job Id: 13[].head
    Job_Name = sweep
    job_state = B
    queue = gpu

Job Id: 13[1].head
    Job_Name = sweep
    job_state = R
    queue = gpu
    exec_host = g1.example.org/0*2
    Resource_List.ncpus = 2
    Resource_List.ngpus = 1

Job Id: 14.head
    Job_Name = next
    job_state = Q
    queue = short
    Resource_List.ncpus = 16
    Resource_List.walltime = 02:00:00
`,
}

var torque = sample{
	version: "Version: 6.1.2\nCommit: 0\n",
	server:  "Server: head\n    default_queue = batch\n",
	queues: `Queue: batch
    queue_type = Execution
    resources_max.walltime = 48:00:00
    resources_default.neednodes = ib
    enabled = True
    started = True
`,
	nodes: `t-1
     state = free
     np = 16
     properties = fast,ib
     jobs = 0-3,8/11.head,4/9.head
     status = opsys=linux,totmem=70000000kb,physmem=67108864kb,ncpus=16,state=free
     gpus = 2

t-2
     state = free
     np = 16
`,
	jobs: `Job Id: 11.head
    Job_Name = souk-1-1
    job_state = R
    queue = batch
    exec_host = t-1/0-3,8
    exec_gpus = t-1-gpu/1
    Resource_List.nodes = 1:ppn=5:gpus=1

Job Id: 12.head
    Job_Name = souk-1-2
    job_state = C
    queue = batch
    exit_status = 271

Job Id: 15.head
    Job_Name = wide
    job_state = Q
    queue = batch
    Resource_List.nodes = 2:ppn=8:ib+t-1:ppn=2
    Resource_List.walltime = 00:30:00
`,
}
