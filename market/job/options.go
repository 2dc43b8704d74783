package job

import (
	"cmp"
	"slices"

	"github.com/souk/souk/market/money"
)

// Option is one thing that a user can set, by a flag, a key of a workflow, a #SOUK line or a #SBATCH line.
type Option struct {
	Name, Short string
	// Alias is sbatch's name for the option, where that differs. A Setting may use either.
	Alias string
	// Arg is the placeholder for the value, and empty for a switch.
	Arg  string
	Help string
	// Repeat is set if every use counts. Otherwise the last one wins.
	Repeat bool
	// List is set if the value is items with commas between them.
	List bool

	in dialect
	// optional lets a switch on a #SBATCH line take a value joined to it.
	optional bool
	// passed marks an option that may stand in Batch.Sbatch.
	passed bool
	// wish marks an option that sets only Wishes, and so can be changed while the job runs.
	wish bool
	// whole marks an option that concerns the whole job, as every wish does, and narrow how a step may set it all the same.
	whole  bool
	narrow setter
	set    setter
}

// setter records one use of an option. Its caller adds the place to any error.
type setter func(r *request, u use) error

// dialect is the set of places where an option may be written.
type dialect uint8

const (
	// inSouk is flags and #SOUK lines.
	inSouk dialect = 1 << iota
	// inSbatch is #SBATCH lines, where the name may be cut short.
	inSbatch
	// inSomeSbatch is #SBATCH lines too, for an option that only some versions or sites have. It must be written in
	// full, so that it makes no abbreviation ambiguous that works elsewhere.
	inSomeSbatch

	inBoth = inSouk | inSbatch
)

// The placeholders of options that cannot do without a value.
const (
	argCount   = "N"
	argSize    = "SIZE"
	argTime    = "TIME"
	argCredits = "CREDITS"
)

var flags = []Option{
	{Name: "name", Short: "J", Alias: "job-name", Arg: "NAME", in: inBoth, whole: true, set: setName,
		Help: "the job's name (default: that of the command or script)"},
	{Name: "cpus", Short: "c", Alias: "cpus-per-task", Arg: argCount, in: inBoth,
		set:  count(func(s *shape) *int { return &s.cpusPerTask }),
		Help: "cores for each process (default 1)"},
	{Name: "ntasks", Short: "n", Arg: argCount, in: inBoth, set: count(func(s *shape) *int { return &s.ntasks }),
		Help: "processes in each task, for srun or MPI"},
	{Name: "nodes", Short: "N", Arg: argCount, in: inBoth, set: setNodes,
		Help: "machines for each task"},
	{Name: "gpus", Short: "G", Arg: "[TYPE:]N", in: inBoth, set: setGPUs,
		Help: "GPUs for each task"},
	{Name: "mem", Arg: argSize, in: inBoth, set: setMemory,
		Help: "memory on each machine of a task, as in 500M or 4G; 0 takes the whole machine"},
	{Name: "mem-per-cpu", Arg: argSize, in: inBoth, set: setMemory,
		Help: "memory for each core"},
	{Name: "time", Short: "t", Arg: argTime, in: inBoth, set: setTime,
		Help: "limit for each task, as in 1h30m, 2d or 1-12:00:00; a bare number is minutes"},

	{Name: "partition", Short: "p", Arg: "[SITE=]NAME", Repeat: true, in: inBoth,
		set:  bySite(func(b *Batch) *BySite { return &b.Partition }),
		Help: "the batch system's partition or queue"},
	{Name: "account", Short: "A", Arg: "[SITE=]NAME", Repeat: true, in: inBoth,
		set:  bySite(func(b *Batch) *BySite { return &b.Account }),
		Help: "the batch system's account or project"},
	{Name: "qos", Short: "q", Arg: "[SITE=]NAME", Repeat: true, in: inBoth,
		set:  bySite(func(b *Batch) *BySite { return &b.QOS }),
		Help: "the batch system's quality of service"},
	{Name: "constraint", Short: "C", Arg: "[SITE=]FEATURES", Repeat: true, in: inBoth,
		set:  bySite(func(b *Batch) *BySite { return &b.Constraint }),
		Help: "features that the machines must have"},
	{Name: "queue", Arg: "[SITE=]NAME", Repeat: true, in: inSouk, set: bySite(func(b *Batch) *BySite { return &b.Queue }),
		Help: "one of the queues in a site's souk.yaml"},
	{Name: "best-effort", in: inSouk, set: toggle(func(s *Step) *bool { return &s.Batch.BestEffort }),
		Help: "use only idle cores; a task is stopped for any other job, and runs again with no charge for the lost time"},
	{Name: "licenses", Short: "L", Arg: "NAME[:N],...", List: true, in: inBoth, passed: true, set: demand,
		Help: "licences for each task; only Slurm sites can give them"},
	{Name: "own-allocation", in: inSouk, set: toggle(func(s *Step) *bool { return &s.Batch.Own }),
		Help: "give each task a batch job of its own"},
	{Name: "exclusive", in: inBoth, optional: true, passed: true, set: setExclusive,
		Help: "share no machine with other jobs"},
	{Name: "container", Arg: "IMAGE", in: inSouk, set: setContainer,
		Help: "run in this Apptainer image"},

	{Name: "array", Short: "a", Arg: "INDEXES", List: true, in: inBoth, set: setArray,
		Help: "one task for each index, in SOUK_TASK, as in 0-99, 1,5,9 or 0-99:2; %10 runs ten at a time"},
	{Name: "each-line", Arg: "FILE", in: inSouk, set: func(r *request, u use) error { r.eachLine = u; return nil },
		Help: "one task for each line of FILE, in SOUK_LINE; - is standard input"},

	{Name: "components", Arg: "PARTS", List: true, in: inSouk, set: setComponents,
		Help: "run at several sites at once, with these cores: a:16,b:8 or 16,8 or total:24"},
	{Name: "barrier", Arg: argTime, in: inSouk, set: setBarrier,
		Help: "how long those parts wait for each other before the job is tried again (default 2m)"},
	{Name: "reservation", Arg: "ID", in: inSouk, set: setReservation,
		Help: "run in this reservation from 'souk reserve'"},
	{Name: "resource", Arg: "NAME[:N],...", List: true, Repeat: true, in: inSouk, set: addCounted,
		Help: "what each task holds of the resources that a site counts, such as licences"},

	{Name: "send", Arg: "PATH", Repeat: true, in: inSouk, set: addSend,
		Help: "a file or folder that every task finds in its own folder"},
	{Name: "send-each", Arg: "PATTERN", Repeat: true, in: inSouk, set: addSendEach,
		Help: "files for each task alone, as in 'fq/{line}*' or 'part-{task}'"},
	{Name: "data", Arg: "NAME", Repeat: true, in: inSouk, set: addData,
		Help: "a data set from 'souk data', whose path is in SOUK_DATA_NAME"},
	{Name: "makes", Arg: argSize, in: inSouk, set: setMakes,
		Help: "about how much each task makes in files, as in 2G; it steers where later steps run"},
	{Name: "fetch", Arg: "GLOB", Repeat: true, in: inSouk, set: addFetch,
		Help: "bring back only the files that match, or none (default: all that a task makes)"},
	{Name: "into", Arg: "DIR", in: inSouk, whole: true, set: setInto,
		Help: "where files come back to (default: souk-JOB)"},
	{Name: "output", Short: "o", Arg: "PATTERN", in: inBoth, set: stream(func(s *Step) *string { return &s.Stdout }),
		Help: "write output to this file; %j, %A, %a and %x are as in sbatch"},
	{Name: "error", Short: "e", Arg: "PATTERN", in: inBoth, set: stream(func(s *Step) *string { return &s.Stderr }),
		Help: "write standard error to this file"},
	{Name: "chdir", Short: "D", Arg: "DIR", in: inBoth, set: setChdir,
		Help: "run in a folder that the site already has; no files travel"},
	{Name: "env", Arg: "KEY[=VALUE]", Repeat: true, in: inSouk, set: addEnv,
		Help: "set a variable, or pass on your own; no others travel"},

	{Name: "sites", Short: "M", Alias: "clusters", Arg: "SITE,...", List: true, in: inBoth, whole: true, set: setSites, narrow: narrowSites,
		Help: "run only at these sites"},
	{Name: "require", Arg: "EXPR", in: inSouk, wish: true, set: expression(func(w *Wishes) *string { return &w.Require }),
		narrow: narrowRequire,
		Help:   "run only at sites of which this ClassAd expression is true, as in 'memory >= 64000'"},
	{Name: "rank", Arg: "EXPR", in: inSouk, wish: true, set: expression(func(w *Wishes) *string { return &w.Rank }),
		Help: "prefer the sites for which this ClassAd expression is highest"},
	{Name: "availability", Arg: "LEVEL", in: inSouk, wish: true, set: setAvailability,
		Help: "run only at sites that are this available, as in 0.99 or 99%, and leave those that fall below"},
	{Name: "partners", List: true, in: inSouk, wish: true, set: setPartners,
		Help: "let other owners' sites run the job and see its data; --partners=OWNER,... names which"},
	{Name: "no-subcontract", in: inSouk, wish: true, set: setNoSubcontract,
		Help: "let no site pass the tasks on to another"},
	{Name: "via", Arg: "SITE", in: inSouk, whole: true, set: setVia,
		Help: "let another of your sites hold the job, so that this one can be switched off"},
	{Name: "granularity", Arg: "KIND", in: inSouk, whole: true, set: setGranularity,
		Help: "whether a workflow's chains of tasks stay at one site: adaptive (default), distributed or sequential"},
	{Name: "notify", Alias: "mail-type", Arg: "EVENT,...", List: true, in: inBoth, whole: true, set: setNotify,
		Help: "send a notice at begin, end, fail or advice; also all or none"},
	{Name: "mail-user", Arg: "ADDRESS", in: inBoth, whole: true, set: setMailUser,
		Help: "where notices are mailed to; alone, it asks for end and advice"},

	{Name: "plan", Arg: "PLAN", in: inSouk, wish: true, set: setPlan,
		Help: "fastest, balanced, cheapest, another name or a number from 'souk plans', or ask"},
	{Name: "budget", Arg: argCredits, in: inSouk, wish: true, set: credits(func(w *Wishes) **money.Amount { return &w.Budget }),
		Help: "the most that the whole job may cost"},
	{Name: "worth", Arg: argCredits, in: inSouk, wish: true, set: credits(func(w *Wishes) **money.Amount { return &w.Worth }),
		Help: "what you would pay to end an hour sooner; it decides the balanced plan"},
	{Name: "begin", Short: "b", Arg: "WHEN", in: inBoth, wish: true, set: setBegin,
		Help: "start no task before then, as in 2h, 22:00 or 2030-01-31T08:00"},
	{Name: "deadline", Arg: "WHEN", in: inBoth, wish: true, set: setDeadline,
		Help: "choose a plan that ends by then, as in 2h, 08:00 or 2030-01-31T08:00"},
	{Name: "window", Arg: "[DAYS] [HOURS]", in: inSouk, wish: true, set: setWindow,
		Help: "start tasks only then, as in 22:00-06:00, Sat,Sun or 'Mon-Fri 18:00-08:00'"},
	{Name: "policy", Arg: "FILE", in: inSouk, wish: true, set: func(r *request, u use) error { r.policy = u; return nil },
		Help: "a ClassAd file of limits, requirements and rankings (default: policy.ad in the home)"},
	{Name: "test-jobs", Arg: argCount, in: inSouk, wish: true, set: setTestJobs,
		Help: "time N tasks at each site first, and then plan the rest"},
	{Name: "test-budget", Arg: argCredits, in: inSouk, wish: true, set: credits(func(w *Wishes) **money.Amount { return &w.TestBudget }),
		Help: "the most that those tasks may cost together"},
	{Name: "estimate", Arg: "[SITE=]TIME,...", List: true, in: inSouk, set: setEstimate,
		Help: "how long one task takes, as in 70s or a=70s,b=2m"},
	{Name: "dependency", Short: "d", Arg: "WHEN:JOB", List: true, in: inBoth, whole: true, set: setDependency,
		Help: "wait for other jobs: afterok:JOB, afternotok:JOB, afterany:JOB, after:JOB or singleton"},
	{Name: "retries", Arg: argCount, in: inSouk, set: setRetries,
		Help: "run a failed task again, up to N times"},
	{Name: "no-requeue", in: inBoth, set: toggle(func(s *Step) *bool { return &s.NoRequeue }),
		Help: "never run again, unasked, a task that may have started"},
	{Name: "checkpoint", in: inSouk, set: toggle(func(s *Step) *bool { return &s.Checkpoint }),
		Help: "on SIGUSR1 a task saves itself in SOUK_CHECKPOINT_DIR and exits 85, so it can move and outlast time limits"},
	{Name: "checkpoint-every", Arg: argTime, in: inSouk, set: setCheckpointEvery,
		Help: "with --checkpoint, save this often, or with 0 only when needed (default: by the cost of a save and the site's losses)"},
}

// table is every option of every dialect.
var table = slices.Concat(flags, sbatchOnly())

// Options returns the job flags, in the order in which to show them.
func Options() []Option { return slices.Clone(flags) }

// WishOptions returns those of the job flags that ReadWishes takes.
func WishOptions() []Option {
	return slices.DeleteFunc(Options(), func(o Option) bool { return !o.wish })
}

// OfJob reports whether the option, at the top of a workflow or as a flag, concerns the whole job.
func (o *Option) OfJob() bool { return o.whole || o.wish }

// OfStep reports whether a step of a workflow may have the option.
func (o *Option) OfStep() bool { return !o.OfJob() || o.narrow != nil }

func (o *Option) sbatchName() string { return cmp.Or(o.Alias, o.Name) }

// find returns the first option of a dialect that matches, or nil.
func find(in dialect, match func(*Option) bool) *Option {
	for i := range table {
		if o := &table[i]; o.in&in != 0 && match(o) {
			return o
		}
	}
	return nil
}
