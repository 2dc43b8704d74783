package agent

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/login"
)

const gpuVariable = "CUDA_VISIBLE_DEVICES"

// A site is what all tasks of an allocation start from.
type site struct {
	name, host string
	own        bool
	env        login.Env
	// gpus names the GPUs of a pilot as CUDA does.
	gpus []string
	// slurmJob is the real id of an Own allocation on Slurm, and oneHost is set if that has no other host.
	slurmJob string
	oneHost  bool
	// nothing is every task's standard input.
	nothing *os.File
}

// newSite logs in, unless the node has. The allocation's environment is the batch system's alone, because every driver
// keeps the node's out of it.
func newSite(ctx context.Context, setup folder.Setup, allocation login.Env) (s *site, err error) {
	s = &site{name: setup.Site, own: setup.Shape.Own, env: setup.Env}
	if s.host, err = os.Hostname(); err != nil {
		return nil, err
	}
	if s.nothing, err = os.Open(os.DevNull); err != nil {
		return nil, err
	}
	if len(s.env) == 0 {
		account := login.Account()
		path := joinPaths(allocation.Get("PATH"), account.Get("PATH"))
		start := account.With(allocation...).With("PATH=" + path).Without(func(key string) bool { return strings.HasPrefix(key, "SOUK_") })
		if s.env, err = login.Evaluate(ctx, start, setup.Lines); err != nil {
			return nil, fmt.Errorf("on %s, %w", s.host, err)
		}
		// A login may reset PATH, and lose the batch system's commands.
		s.env = s.env.With("PATH=" + joinPaths(s.env.Get("PATH"), path))
	}
	s.env = s.env.ApplyLimits()
	ofJob := allocation.Without(func(key string) bool { return !describesJob(key) })
	if s.own {
		// The set-up lines have had the last word, unless they ran elsewhere.
		if len(setup.Env) > 0 {
			s.env = s.env.With(ofJob...)
		}
		s.slurmJob, s.oneHost = allocation.Get("SLURM_JOB_ID"), allocation.Get("SLURM_JOB_NUM_NODES") == "1"
		return s, nil
	}
	s.env = s.env.Without(ofJob.Has)
	s.gpus, err = grantedGPUs(allocation, setup.Shape.Size.GPUs)
	return s, err
}

func joinPaths(first, second string) string {
	folders := filepath.SplitList(first)
	for _, f := range filepath.SplitList(second) {
		if !slices.Contains(folders, f) {
			folders = append(folders, f)
		}
	}
	return strings.Join(folders, ":")
}

var (
	jobPrefixes  = []string{"SLURM_", "OAR_", "PBS_", "SGE_TASK_", "SGE_HGR_"}
	jobVariables = strings.Fields(`JOB_ID JOB_NAME JOB_SCRIPT NSLOTS NHOSTS NQUEUES PE PE_HOSTFILE NCPUS
		CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL`)
	// siteVariables have such a prefix, and yet are as true of a task as of its pilot.
	siteVariables = strings.Fields(`SLURM_CONF SLURM_CONF_SERVER SLURM_CLUSTER_NAME SLURM_TMPDIR SLURMD_NODENAME
		SLURM_JOB_PARTITION SLURM_JOB_ACCOUNT SLURM_JOB_QOS SLURM_JOB_USER SLURM_SUBMIT_HOST
		PBS_CONF_FILE PBS_EXEC PBS_SERVER PBS_DEFAULT`)
)

// describesJob reports whether a variable of a batch system names the allocation or its size. In a pilot that would
// lead a task to use, or to cancel, what its neighbours hold.
func describesJob(key string) bool {
	prefixed := slices.ContainsFunc(jobPrefixes, func(p string) bool { return strings.HasPrefix(key, p) })
	return prefixed && !slices.Contains(siteVariables, key) || slices.Contains(jobVariables, key)
}

// grantedGPUs returns the names of a pilot's n GPUs. A batch system that names none has hidden all others, if it
// keeps jobs apart at all.
func grantedGPUs(allocation login.Env, n int) ([]string, error) {
	list := cmp.Or(allocation.Get(gpuVariable), allocation.Get("ROCR_VISIBLE_DEVICES"))
	names := strings.FieldsFunc(list, func(c rune) bool { return c == ',' })
	if list == "" && !allocation.Has(gpuVariable) {
		for i := range n {
			names = append(names, strconv.Itoa(i))
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "NoDevFiles" || name[0] == '-' })
	if len(names) < n {
		return nil, fmt.Errorf("the allocation asked for %d GPUs, and the batch system gave it %q", n, list)
	}
	return names, nil
}
