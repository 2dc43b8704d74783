package job

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// sbatchOnly returns the options that #SBATCH lines have and flags do not. With the flags that are inBoth, those that
// are inSbatch make up the whole list of Slurm 22.05, so an abbreviation is unique here just when it is there.
func sbatchOnly() []Option {
	perNode := count(func(s *shape) *int { return &s.tasksPerNode })
	perGPU := count(func(s *shape) *int { return &s.tasksPerGPU })
	return slices.Concat(
		// These go into the Spec.
		[]Option{
			{Name: "ntasks-per-node", Arg: argCount, in: inSbatch, passed: true, set: perNode},
			{Name: "tasks-per-node", Arg: argCount, in: inSbatch, set: perNode},
			{Name: "ntasks-per-gpu", Arg: argCount, in: inSbatch, set: perGPU},
			{Name: "ntasks-per-tres", Arg: argCount, in: inSbatch, set: perGPU},
			{Name: "cpus-per-gpu", Arg: argCount, in: inSbatch, set: count(func(s *shape) *int { return &s.cpusPerGPU })},
			{Name: "mincpus", Arg: argCount, in: inSbatch, set: count(func(s *shape) *int { return &s.minCPUs })},
			{Name: "sockets-per-node", Arg: argCount, in: inSbatch, passed: true, set: setSockets},
			{Name: "mem-per-gpu", Arg: argSize, in: inSbatch, set: setMemory},
		},
		options(inSbatch, setGPUs, "gpus-per-node= gpus-per-socket= gpus-per-task="),
		passing(inSbatch, setGres, "gres="),
		options(inSbatch, setExport, "export="),
		options(inSbatch, setOpenMode, "open-mode="),
		options(inSbatch, setSites, "cluster="),
		options(inSomeSbatch, setChdir, "workdir="),
		options(inSbatch, func(r *request, _ use) error { r.step.NoRequeue = false; return nil }, "requeue"),

		// Without these the job would run in the wrong place, or short of something.
		passing(inSbatch, demand, "reservation= x,exclude= w,nodelist= tmp= signal= batch= bb="),
		passing(inSomeSbatch, demand, "tres-per-task= resv-ports?"),

		// Without these it gives the same result, perhaps more slowly.
		passing(inSbatch, tune, `hint= m,distribution= threads-per-core= cores-per-socket= B,extra-node-info=
			ntasks-per-core= ntasks-per-socket= S,core-spec= thread-spec= mem-bind= gpu-bind= gres-flags= cpu-freq=
			gpu-freq= power= contiguous spread-job switches= network= prefer= use-min-nodes O,overcommit s,oversubscribe
			k,no-kill? wait-all-nodes= delay-boot= nice? wckey= mcs-label= profile= acctg-freq=`),
		passing(inSomeSbatch, tune, "tres-bind= segment= spread-segments consolidate-segments stepmgr oom-kill-step?"),

		options(inSbatch, ignore("it only affects the sbatch command"),
			"parsable Q,quiet v,verbose W,wait wrap= ignore-pbs h,help usage V,version"),
		options(inSbatch, ignore("a task starts from its account's login environment"), "get-user-env? propagate?"),
		options(inSbatch, ignore("the site chooses the account that runs a task"), "uid= gid= context="),
		options(inSbatch, ignore("a task always gets the whole of --time"), "time-min="),
		options(inSbatch, ignore("Souk keeps the job in its own queue"),
			"comment= priority= kill-on-invalid-dep= cluster-constraint="),
		options(inSomeSbatch, ignore("Souk keeps the job in its own queue"), "extra="),
		options(inSomeSbatch, ignore("it is one site's addition to Slurm; for an image, use --container"),
			`image= module= volume= container-image= container-mounts= container-workdir= container-name= container-env=
			container-mount-home no-container-mount-home container-remap-root container-writable`),
		options(inSomeSbatch, ignore("it is one site's addition to Slurm"), "x11? gpu_cmode= uenv= view= environment= perf="),

		options(inSbatch, setInput, "i,input="),
		options(inSbatch, refuse("Souk cannot hold a job; remove the line, and submit when the job should run"), "H,hold"),
		options(inSbatch, refuse("remove the line; `souk bids` tries a job without running it"), "test-only"),
		options(inSbatch, refuse("Souk reads no such file; use --export=KEY=VALUE"), "export-file="),
		options(inSbatch, refuse("Souk reads no such file; use --nodelist"), "F,nodefile="),
		options(inSbatch, refuse("Souk reads no such file; use --bb"), "bbf="),
		options(inSbatch, refuse("Souk reboots no machine; remove the line"), "reboot"),
		options(inSbatch, refuse("Souk runs no OCI bundle; for an Apptainer image write #SOUK --container IMAGE"), "container="),
	)
}

// options makes an option of each word in list, which is written [SHORT,]NAME, then = if it needs a value or ? if it
// may have one.
func options(in dialect, set setter, list string) []Option {
	var all []Option
	for word := range strings.FieldsSeq(list) {
		o := Option{Name: strings.TrimRight(word, "=?"), in: in, optional: strings.HasSuffix(word, "?"), set: set}
		if short, name, ok := strings.Cut(o.Name, ","); ok {
			o.Short, o.Name = short, name
		}
		if strings.HasSuffix(word, "=") {
			o.Arg = "VALUE"
		}
		all = append(all, o)
	}
	return all
}

// passing is options for those that may stand in Batch.Sbatch.
func passing(in dialect, set setter, list string) []Option {
	all := options(in, set, list)
	for i := range all {
		all[i].passed = true
	}
	return all
}

// demand records an option that only Slurm can honour, and which the job cannot do without.
func demand(r *request, u use) error {
	r.demands[u.option.Name] = u
	return cmp.Or(u.checkForLRM(), checkReach(u.option.Name, u.value))
}

// tune records an option that Slurm gets only if the job needs Slurm anyway, so that it never narrows the sites.
func tune(r *request, u use) error {
	r.tuning[u.option.Name] = u
	return u.checkForLRM()
}

func ignore(why string) setter {
	return func(r *request, u use) error {
		r.ignore(u, why)
		return nil
	}
}

func refuse(why string) setter {
	return func(*request, use) error { return errors.New(why) }
}

func setInput(r *request, u use) error {
	if u.value != "/dev/null" {
		return fmt.Errorf("a task has no standard input; redirect it in the script, as in: exec < %q", u.value)
	}
	r.ignore(u, "a task's standard input is always empty")
	return nil
}

func setOpenMode(r *request, u use) error {
	// sbatch looks at the first letter alone.
	switch strings.ToLower(u.value[:1]) {
	case "a":
		r.step.Append = true
	case "t":
		r.step.Append = false
	default:
		return fmt.Errorf("%q is not a mode; write append or truncate", u.value)
	}
	return nil
}

// passToSlurm fills Batch.Sbatch. layout is options that Need, NTasks and Nodes already stand for.
func (r *request) passToSlurm(layout []string) {
	b := &r.step.Batch
	slurmOnly := b.Srun || len(r.demands) > 0
	for _, name := range slices.Sorted(maps.Keys(r.demands)) {
		b.Sbatch = append(b.Sbatch, r.demands[name].argument())
	}
	for _, name := range slices.Sorted(maps.Keys(r.tuning)) {
		if slurmOnly {
			b.Sbatch = append(b.Sbatch, r.tuning[name].argument())
		} else {
			r.ignore(r.tuning[name], "it tunes Slurm, and this job may run on any batch system")
		}
	}
	if slurmOnly {
		b.Sbatch = append(b.Sbatch, layout...)
	}
	if r.shape.wantsAllMemory() {
		if slurmOnly {
			b.Sbatch = append(b.Sbatch, AllMemory)
		} else {
			b.Exclusive = true
		}
	}
}

// AllMemory is the one use of a memory option that Need cannot express.
const AllMemory = "--mem=0"

// checkPassed refuses an entry of Batch.Sbatch that is not on the list, or that could take the next word as its value.
func (s *Step) checkPassed(argument string) error {
	if argument == AllMemory || argument == gpusPerTask(&s.Batch, s.Need) {
		return nil
	}
	long, value, valued := strings.Cut(argument, "=")
	name, dashed := strings.CutPrefix(long, "--")
	o := find(inSbatch|inSomeSbatch, func(o *Option) bool { return o.passed && o.Name == name })
	if !dashed || o == nil || (!o.optional && valued != (o.Arg != "")) {
		return fmt.Errorf("%.80q is not an option that Souk passes to Slurm", argument)
	}
	if !valued {
		return nil
	}
	return cmp.Or(checkLRMValue(value), checkReach(name, value))
}

// checkReach refuses a value with which a passed option would get GPUs that Need does not count, or have sbatch read
// a file with the node's rights.
func checkReach(name, value string) error {
	switch {
	case (name == "gres" || name == "tres-per-task") && namesGPU.MatchString(value):
		return fmt.Errorf("%.80q asks for GPUs in a form that Souk cannot count; use --gpus or --gpus-per-task", value)
	case (name == "nodelist" || name == "exclude") && strings.Contains(value, "/"):
		return fmt.Errorf("%.80q names a file; list the hosts themselves", value)
	}
	return nil
}
