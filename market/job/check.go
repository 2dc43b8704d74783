package job

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
)

// Limits on a step.
const (
	// MaxWeight bounds what of a step travels in every request, contract and lease: all but its Needs, its Each and the
	// inputs that are Made.
	MaxWeight = 1 << 20
	MaxInputs = 5000
	// MaxEach bounds a user's Each, which is split among contracts.
	MaxEach = 100_000
	// MaxMade bounds the Inputs and Each that are Made, together, and MaxMadeWeight the Weight of a step that has any.
	MaxMade       = 20_000
	MaxMadeWeight = 3 << 20
	// MaxFrom bounds Input.From.
	MaxFrom = 3
	// MaxMakes bounds Step.Makes.
	MaxMakes = 1 << 50
)

const (
	// maxCount bounds cores, GPUs, processes and machines.
	maxCount   = 1_000_000
	maxRetries = 1000
	maxSites   = 1000
	maxGlobs   = 1000
	maxData    = 100
	maxName    = 255
	maxPath    = 4096
	// maxArgument is Linux's limit on one argument or variable.
	maxArgument = 128<<10 - 1
	// maxChoices bounds how many patterns the braces of one glob stand for.
	maxChoices = 1024
	// maxWhole bounds the Weight of a step as a user gives it.
	maxWhole = 64 << 20
)

var envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Check refuses a job that is malformed or past a limit. A node calls it on whatever a client or a peer sends.
func (s *Spec) Check() error {
	if err := s.checkOwn(); err != nil {
		return err
	}
	switch {
	case s.Workflow():
		return CheckAdded(s.Steps, Existing{})
	case len(s.Steps) != 1:
		return fmt.Errorf("the job has %d steps; it needs exactly one, or a name for each", len(s.Steps))
	case len(s.Steps[0].Needs) > 0:
		return errors.New("the job's only step has needs, and there is no step before it")
	}
	return s.Steps[0].Check()
}

// checkOwn checks all but the steps.
func (s *Spec) checkOwn() error {
	if s.Workflow() && s.TestJobs > 0 {
		return about("--test-jobs", errTestJobs)
	}
	return cmp.Or(
		about("the job's name", checkLine(s.Name, maxName)),
		about("--sites", checkSites(s.Sites)),
		about("--granularity", s.Granularity.check()),
		about("--notify", s.Notices.check()),
		s.Wishes.Check(),
		about("--dependency", checkDependencies(s.After)),
		about("--into", ifSet(s.Into, checkFolder)),
	)
}

// Check refuses a step that is malformed or past a limit. It does not look at content that travels as a file.
func (s *Step) Check() error {
	// Size comes first, and so bounds the work of all the rest.
	if err := s.checkSize(); err != nil {
		return err
	}
	return cmp.Or(
		about("the step's name", ifSet(s.Name, CheckStepName)),
		about("sites", checkSites(s.Sites)),
		about("require", ifSet(s.Require, checkExpression)),
		s.checkProgram(),
		about("--array", cmp.Or(s.Array.check(), checkRange(s.Throttle, 0, MaxTasks))),
		about("--each-line", s.checkLines()),
		s.checkNeed(),
		about("--time", s.Time.check()),
		about("--estimate", checkBySite(s.Estimate, Seconds.check)),
		about("--retries", checkRange(s.Retries, 0, maxRetries)),
		s.checkCheckpoint(),
		s.checkBatch(),
		s.checkBooking(),
		checkEach(s.Needs, Need.Check),
		s.checkFolderLayout(),
		about("--data", checkData(s.Data)),
		about("--makes", checkRange(s.Makes, 0, MaxMakes)),
		about("--fetch", s.checkFetch()),
		about("--env", checkEach(s.Env, checkVariable)),
		about("--chdir", s.checkChdir()),
		about("--output", ifSet(s.Stdout, s.checkStream)),
		about("--error", ifSet(s.Stderr, s.checkStream)),
	)
}

func (s *Step) checkProgram() error {
	if err := checkEach(s.Command, func(arg string) error { return checkText(arg, maxArgument) }); err != nil {
		return about("the command", err)
	}
	if s.Script == nil {
		if len(s.Command) == 0 || s.Command[0] == "" {
			return errors.New("the step has neither a command nor a script")
		}
		return nil
	}
	body := s.Script.Body
	// Decoding UTF-16 and adding a first line can each make a script longer than its file.
	if body.Size > 2*MaxScript || (body.Sum == "" && !bytes.HasPrefix(body.Data, []byte("#!"))) {
		return errors.New("the script is too long, or has no #! on its first line")
	}
	return about("the script", cmp.Or(body.Check(), checkFileName(s.Script.Name)))
}

func (s *Step) checkLines() error {
	if err := s.Lines.Check(); err != nil || s.Lines.IsZero() {
		return err
	}
	data, tasks := s.Lines.Data, s.Tasks()
	if s.Lines.Size < int64(tasks) || (len(data) > 0 && (bytes.Count(data, []byte("\n")) != tasks || data[len(data)-1] != '\n')) {
		return fmt.Errorf("there is not one line for each of the %d tasks", tasks)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return errors.New("a line holds a NUL byte")
	}
	return nil
}

func (s *Step) checkNeed() error {
	need, b := s.Need, &s.Batch
	err := cmp.Or(
		about("cores for a task", checkRange(need.CPUs, 1, maxCount)),
		about("megabytes for a task", checkRange(need.MemMB, 0, MaxMemMB)),
		about("GPUs for a task", checkRange(need.GPUs, 0, maxCount)),
		about("--ntasks", checkRange(b.NTasks, 0, need.CPUs)),
		about("--nodes", checkRange(b.Nodes, 0, cmp.Or(b.NTasks, need.CPUs))),
	)
	switch {
	case err != nil:
		return err
	case need.CPUs%cmp.Or(b.NTasks, b.Nodes, 1) != 0:
		return fmt.Errorf("%d cores cannot be shared evenly among the task's processes or machines", need.CPUs)
	case b.GPUType != "" && need.GPUs == 0:
		return errors.New("the step names a type of GPU and asks for none")
	}
	return nil
}

// mustOwn reports whether a task would misbehave in an allocation that it shared.
func (b *Batch) mustOwn() bool {
	return b.NTasks > 1 || b.Nodes > 1 || b.Exclusive || b.Srun || len(b.Sbatch) > 0
}

func (s *Step) checkBatch() error {
	b := &s.Batch
	if b.mustOwn() && !b.Own {
		return errors.New("the step needs an allocation of its own and does not ask for one")
	}
	if b.BestEffort && !s.Repeatable() {
		return errors.New("--best-effort tasks are stopped and run again, which --no-requeue and --chdir forbid")
	}
	// An empty value keeps the value for other sites from applying to this one.
	value := func(v string) error { return ifSet(v, checkLRMValue) }
	return cmp.Or(
		about("--partition", checkBySite(b.Partition, value)),
		about("--account", checkBySite(b.Account, value)),
		about("--qos", checkBySite(b.QOS, value)),
		about("--constraint", checkBySite(b.Constraint, value)),
		about("--queue", checkBySite(b.Queue, value)),
		about("--container", value(b.Container)),
		about("--gpus", ifSet(b.GPUType, checkGPUType)),
		checkEach(b.Sbatch, s.checkPassed),
	)
}

func checkGPUType(kind string) error {
	if len(kind) > maxName || !gpuAmount.MatchString(kind+":1") {
		return fmt.Errorf("%.80q cannot be a type of GPU; use letters, digits and . _ + -", kind)
	}
	return nil
}

func (s Seconds) check() error {
	// Written this way round, the test also refuses NaN.
	if s >= 0 && s <= InSeconds(MaxTime) {
		return nil
	}
	return fmt.Errorf("%g seconds is not between 0 and %s", float64(s), FormatTime(MaxTime))
}

func checkSites(sites []string) error {
	if len(sites) > maxSites {
		return fmt.Errorf("it names more than %d sites", maxSites)
	}
	return checkEach(sites, CheckSiteName)
}

func checkData(sets map[string]BySite) error {
	if len(sets) > maxData {
		return fmt.Errorf("it names more than %d data sets", maxData)
	}
	variables := map[string]string{}
	return checkEach(slices.Sorted(maps.Keys(sets)), func(name string) error {
		if err := CheckDataName(name); err != nil {
			return err
		}
		variable := DataVariable(name)
		if other, taken := variables[variable]; taken {
			return fmt.Errorf("%s and %s would both be in %s; rename one", other, name, variable)
		}
		variables[variable] = name
		return about(name, checkBySite(sets[name], checkFolder))
	})
}

func (s *Step) checkFetch() error {
	if s.FetchNone && len(s.Fetch) > 0 {
		return errors.New("none cannot go with patterns")
	}
	return checkEach(s.Fetch, checkGlob)
}

func checkPattern(glob string) error {
	if err := checkText(glob, maxPath); err != nil {
		return err
	}
	if glob == "" || !doublestar.ValidatePattern(glob) {
		return fmt.Errorf("%q is not a valid pattern; close each [ and {, or put a backslash before it", glob)
	}
	choices := 1
	for group := range strings.SplitSeq(glob, "{") {
		choices = min(choices*(strings.Count(group, ",")+1), maxChoices+1)
	}
	if choices > maxChoices {
		return fmt.Errorf("%.80q stands for more than %d patterns; use wildcards", glob, maxChoices)
	}
	return nil
}

func checkGlob(glob string) error {
	if err := checkPattern(glob); err != nil {
		return err
	}
	parts := strings.FieldsFunc(glob, func(c rune) bool { return strings.ContainsRune("/{,}", c) })
	if path.IsAbs(glob) || slices.Contains(parts, "..") {
		return fmt.Errorf("%q leaves the task's folder; give a pattern relative to it", glob)
	}
	return nil
}

// checkVariable never shows the value, which may be a secret.
func checkVariable(pair string) error {
	key, value, ok := strings.Cut(pair, "=")
	if !ok || !envName.MatchString(key) {
		return fmt.Errorf("%.80q cannot name a variable; use letters, digits and underscores, with no digit first", key)
	}
	if len(pair) > maxArgument || strings.ContainsRune(value, 0) || !utf8.ValidString(value) {
		return fmt.Errorf("the value of %.80s is not UTF-8 text of under 128 KiB; send it as a file", key)
	}
	return nil
}

func (s *Step) checkChdir() error {
	if s.Chdir != "" && len(s.Inputs)+len(s.Each)+len(s.Fetch) > 0 {
		return errors.New("no files travel with it, so it cannot go with --send, --send-each or --fetch")
	}
	if s.Chdir != "" && slices.ContainsFunc(s.Needs, func(n Need) bool { return n.As != "" }) {
		return errors.New("no files travel with it; give each of the step's needs files: false")
	}
	return ifSet(s.Chdir, checkFolder)
}

func (s *Step) checkStream(pattern string) error {
	if s.Chdir == "" && strings.HasPrefix(path.Clean(pattern)+"/", "../") {
		return fmt.Errorf("%.80q leaves the task's fresh folder; name a file inside it, or use --chdir", pattern)
	}
	return checkLine(pattern, maxPath)
}

func checkFolder(dir string) error {
	if !path.IsAbs(dir) {
		return fmt.Errorf("%.80q is not an absolute path", dir)
	}
	return checkText(dir, maxPath)
}

func checkFileName(name string) error {
	if !fs.ValidPath(name) || name == "." || strings.Contains(name, "/") {
		return fmt.Errorf("%.80q cannot be the name of a file", name)
	}
	return checkLine(name, maxName)
}

// checkLRMValue refuses what a batch system's command could take for an option or for another line.
func checkLRMValue(value string) error {
	if value == "" || value[0] == '-' {
		return fmt.Errorf("%.80q is empty or starts with a dash; is the value missing?", value)
	}
	return checkLine(value, maxPath)
}

// checkLine is checkText for what is shown or written on one line.
func checkLine(text string, most int) error {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%.80q holds a control character; remove it", text)
	}
	return checkText(text, most)
}

// checkText refuses what would not reach a program unchanged, through JSON and a system call.
func checkText(text string, most int) error {
	switch {
	case len(text) > most:
		return fmt.Errorf("%.40q... is longer than %d bytes; shorten it", text, most)
	case strings.ContainsRune(text, 0):
		return fmt.Errorf("%.80q holds a NUL byte; remove it", text)
	case !utf8.ValidString(text):
		return fmt.Errorf("%.80q is not UTF-8; convert it", text)
	}
	return nil
}

func checkRange[N int | int64](n, least, most N) error {
	if n < least || n > most {
		return fmt.Errorf("%d is not between %d and %d", n, least, most)
	}
	return nil
}

func checkBySite[V any](values map[string]V, check func(V) error) error {
	if len(values) > maxSites {
		return fmt.Errorf("it names more than %d sites", maxSites)
	}
	// Sorted, so that the same step always gets the same refusal.
	return checkEach(slices.Sorted(maps.Keys(values)), func(site string) error {
		return cmp.Or(ifSet(site, CheckSiteName), check(values[site]))
	})
}

func checkEach[T any](items []T, check func(T) error) error {
	for _, item := range items {
		if err := check(item); err != nil {
			return err
		}
	}
	return nil
}

func ifSet(text string, check func(string) error) error {
	if text == "" {
		return nil
	}
	return check(text)
}

// about says what an error, if there is one, concerns.
func about(subject string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", subject, err)
}
