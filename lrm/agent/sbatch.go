package agent

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"
)

// A #SBATCH script outside a Slurm job of its own gets made-up ids. They lie above 67,108,863, the highest that a
// cluster gives out, so that scancel finds nothing. They lie below 2^31, because scripts use them as seeds and Slurm's
// commands cut longer ones short.
const (
	firstTaskID = 100_000_000
	firstJobID  = 1_000_000_000
	taskIDs     = firstJobID - firstTaskID
	// goldenStep spreads the arrays of successive jobs as far apart as can be: each of any 1,000 has 300,000 ids.
	goldenStep = 556_230_589
)

// jobID ends in the job's number. The digits before that tell apart the sites that number jobs.
func jobID(origin uint32, number uint64) uint64 {
	return firstJobID + uint64(origin%1000)*1_000_000 + number%1_000_000
}

func arrayTaskID(origin uint32, number uint64, task int) uint64 {
	return firstTaskID + (uint64(origin)+number%taskIDs*goldenStep+uint64(task))%taskIDs
}

// names is what the patterns of --output stand for.
type names struct {
	// job differs between the tasks of an array, and array does not.
	job, array, index   string
	jobName, user, host string
}

func (p *program) sbatch() bool { return p.Step.Script != nil && p.Step.Script.Sbatch }

func (p *program) names(task int) names {
	host, _, _ := strings.Cut(p.site.host, ".")
	n := names{
		array: strconv.FormatUint(p.JobNumber, 10), index: strconv.Itoa(p.Step.Array.Index(task)),
		jobName: p.JobName, user: p.site.env.Get("USER"), host: cmp.Or(p.site.env.Get("SLURMD_NODENAME"), host),
	}
	origin := crc32.ChecksumIEEE([]byte(strings.TrimRight(p.Job, "0123456789")))
	switch single := len(p.Step.Array) == 0; {
	case !p.sbatch() && single:
		n.job = n.array
	case !p.sbatch():
		n.job = n.array + "_" + n.index
	case single:
		n.job = cmp.Or(p.site.slurmJob, strconv.FormatUint(jobID(origin, p.JobNumber), 10))
		n.array, n.index = n.job, "4294967294" // Slurm's number for none.
	default:
		n.job = cmp.Or(p.site.slurmJob, strconv.FormatUint(arrayTaskID(origin, p.JobNumber, task), 10))
		n.array = strconv.FormatUint(jobID(origin, p.JobNumber), 10)
	}
	return n
}

var placeholder = regexp.MustCompile(`%%|%(\d*)([AaJjNnstux])`)

// expand fills in a pattern as sbatch does for a job's script.
func (n names) expand(pattern string) string {
	if strings.Contains(pattern, `\`) {
		return strings.ReplaceAll(pattern, `\`, "")
	}
	return placeholder.ReplaceAllStringFunc(pattern, func(found string) string {
		number := "0"
		switch found[len(found)-1] {
		case '%':
			return "%"
		case 'N':
			return n.host
		case 'u':
			return n.user
		case 's':
			return "batch"
		case 'x':
			// A name must not lead to another folder.
			if strings.Trim(n.jobName, ".") == "" {
				return strings.Repeat("_", len(n.jobName))
			}
			return strings.ReplaceAll(n.jobName, "/", "_")
		case 'A':
			number = n.array
		case 'a':
			number = n.index
		case 'j', 'J':
			number = n.job
		}
		width, _ := strconv.Atoi(found[1 : len(found)-1])
		return fmt.Sprintf("%0*s", min(width, 10), number)
	})
}

// slurmVariables returns those that all tasks of a #SBATCH script share.
func (p *program) slurmVariables() []string {
	if !p.sbatch() {
		return nil
	}
	env := []string{pair("SLURM_JOB_NAME", p.JobName)}
	if a := p.Step.Array; len(a) > 0 {
		stride := 1
		if len(a) == 1 {
			stride = a[0].Stride
		}
		env = append(env,
			pair("SLURM_ARRAY_JOB_ID", p.names(0).array), pair("SLURM_ARRAY_TASK_COUNT", a.Len()), pair("SLURM_ARRAY_TASK_STEP", stride),
			pair("SLURM_ARRAY_TASK_MIN", a.Index(0)), pair("SLURM_ARRAY_TASK_MAX", a.Index(a.Len()-1)))
	}
	if p.site.slurmJob != "" {
		return env
	}
	need, nodes, host := p.Step.Need, max(p.Step.Batch.Nodes, 1), p.names(0).host
	env = append(env,
		pair("SLURM_CPUS_PER_TASK", p.cpusPerProcess()), pair("SLURM_CPUS_ON_NODE", need.CPUs/nodes),
		pair("SLURM_JOB_CPUS_PER_NODE", need.CPUs/nodes), pair("SLURM_NTASKS", p.processes()), pair("SLURM_NPROCS", p.processes()),
		pair("SLURM_JOB_NUM_NODES", nodes), pair("SLURM_NNODES", nodes))
	if p.Attempt > 1 {
		env = append(env, pair("SLURM_RESTART_COUNT", p.Attempt-1))
	}
	if nodes == 1 {
		env = append(env, pair("SLURM_JOB_NODELIST", host), pair("SLURM_NODELIST", host), pair("SLURM_TASKS_PER_NODE", p.processes()))
	}
	if need.MemMB > 0 {
		env = append(env, pair("SLURM_MEM_PER_NODE", need.MemMB/nodes), pair("SLURM_MEM_PER_CPU", need.MemMB/need.CPUs))
	}
	if need.GPUs > 0 {
		env = append(env, pair("SLURM_GPUS_ON_NODE", need.GPUs/nodes))
	}
	return env
}

func (p *program) slurmTaskVariables(task int, dir string) []string {
	if !p.sbatch() {
		return nil
	}
	n := p.names(task)
	env := []string{pair("SLURM_JOB_ID", n.job), pair("SLURM_SUBMIT_DIR", dir)}
	// Open MPI takes the old spelling to mean that srun can start its processes.
	if !p.Step.Batch.Own || p.site.slurmJob != "" {
		env = append(env, pair("SLURM_JOBID", n.job))
	}
	if len(p.Step.Array) > 0 {
		env = append(env, pair("SLURM_ARRAY_TASK_ID", n.index))
	}
	return env
}
