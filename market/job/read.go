package job

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/souk/souk/store/blob"
)

// Setting is one use of a flag.
type Setting struct {
	// Name is the option's long name. The Value of a switch is "true" or "false".
	Name, Value string
	// Where is the place that an error names, such as "--time" or "job.sh:3".
	Where string
}

// Key is an option that stands in a workflow or a JSDL file.
type Key struct {
	Setting
	// Dir is the folder of that file, as an absolute path.
	Dir string
	// Depth is 0 at the top of the file, and below 250. A deeper key overrides one that is less deep.
	Depth uint8
}

// Source is all that a user gave to describe a job.
type Source struct {
	Flags []Setting
	// Keys lie beneath the flags. With Root, an absolute folder, the paths in them may not leave it.
	Keys []Key
	Root string
	// Command is the program and its arguments, or only the arguments if there is a script.
	Command []string
	// ScriptPath is the script as the user named it, and empty if there is none. Script is its content.
	ScriptPath string
	Script     []byte
	// Dir is the user's working folder, as an absolute path.
	Dir       string
	LookupEnv func(key string) (string, bool)
	// ReadFile reads the file that --each-line names, or a workflow's component. A relative path starts from Dir.
	ReadFile func(path string) ([]byte, error)
	// ReadDir lists a folder for --send-each, sorted by name as by os.ReadDir. The path is absolute.
	ReadDir func(path string) ([]fs.DirEntry, error)
	// ReadPolicy reads the file that --policy names. The absolute path is empty if it cannot be read again, as a pipe cannot.
	ReadPolicy func(path string) (text, absolute string, err error)
	// Now is the time, in the user's zone.
	Now time.Time
}

// layer is where an option was written. A higher layer overrides a lower one.
type layer uint8

const (
	sbatchLine layer = iota + 1
	soukLine
	// fileKey is that of a Key, whose Depth adds to it.
	fileKey
	flag layer = 255
)

// use is an option as the user gave it. The zero use is an option that was not given.
type use struct {
	option *Option
	value  string
	layer  layer
	// place leads every message about it, as in "--time" or "job.sh:3: --time".
	place string
	line  int
	// dir is the folder of the workflow file that it stands in, if any.
	dir string
}

func (u use) given() bool { return u.option != nil }

func (u use) wrap(err error) error { return fmt.Errorf("%s: %w", u.place, err) }

// argument writes u for sbatch's command line.
func (u use) argument() string {
	if u.value == "" {
		return "--" + u.option.Name
	}
	return "--" + u.option.Name + "=" + u.value
}

// remark is an entry of Draft.Ignored.
type remark struct {
	line int
	text string
}

// request gathers options. Those whose meaning depends on others wait in it until all have been read.
type request struct {
	source  Source
	draft   Draft
	step    Step
	files   StepFiles
	shape   shape
	remarks []remark
	// inWorkflow is set for a step of a workflow, and linesBefore is then how many lines of its file precede its script.
	inWorkflow  bool
	linesBefore int
	cache       *fileCache

	env map[string]string
	// demands and tuning hold options for Slurm, by name.
	demands, tuning map[string]use
	// These are the last use of each option.
	array, eachLine, chdir, sites, send, fetch, export, time, deadline, policy, testJobs, barrier use
	sendEach                                                                                      []use
}

// Read makes a job from flags and a command or script. Flags override #SOUK lines, which override #SBATCH lines.
func Read(source Source) (Draft, error) {
	r := newRequest(source)
	uses, err := r.readProgram()
	if err != nil {
		return Draft{}, err
	}
	if err := r.applyAll(uses); err != nil {
		return Draft{}, err
	}
	for _, settle := range []func() error{r.settleStep, r.settleWishes} {
		if err := settle(); err != nil {
			return Draft{}, err
		}
	}
	return r.finish()
}

func (r *request) settleStep() error {
	for _, settle := range []func() error{r.settleParts, r.settleTasks, r.settleFolder, r.settleSendEach, r.settleEnv, r.settleBatch} {
		if err := settle(); err != nil {
			return err
		}
	}
	return nil
}

func newRequest(source Source) *request {
	return &request{
		source: source, cache: newFileCache(), shape: shape{gpus: map[string]gpuCount{}},
		env: map[string]string{}, demands: map[string]use{}, tuning: map[string]use{},
	}
}

// uses looks up the keys and the flags.
func (s *Source) uses() ([]use, error) {
	uses := make([]use, 0, len(s.Keys)+len(s.Flags))
	add := func(s Setting, from layer, dir string) error {
		o, err := soukOption(s.Name)
		uses = append(uses, use{option: o, value: s.Value, layer: from, place: s.Where, dir: dir})
		return about(s.Where, err)
	}
	err := cmp.Or(
		checkEach(s.Keys, func(k Key) error { return add(k.Setting, fileKey+layer(k.Depth), k.Dir) }),
		checkEach(s.Flags, func(s Setting) error { return add(s, flag, "") }),
	)
	return uses, err
}

// applyAll applies a script's directives, then the keys, and then the flags.
func (r *request) applyAll(directives []use) error {
	uses, err := r.source.uses()
	if err != nil {
		return err
	}
	return r.applyInOrder(append(directives, uses...))
}

func (r *request) applyInOrder(uses []use) error {
	slices.SortStableFunc(uses, func(a, b use) int { return cmp.Compare(a.layer, b.layer) })
	for _, u := range uses {
		if err := r.apply(u); err != nil {
			return u.wrap(err)
		}
	}
	return nil
}

// readProgram takes in the command or script, and returns the script's directives.
func (r *request) readProgram() ([]use, error) {
	r.step.Command = slices.Clone(r.source.Command)
	if r.source.ScriptPath == "" {
		if len(r.step.Command) == 0 || r.step.Command[0] == "" {
			return nil, errors.New("there is nothing to run; give a script, or a command after --")
		}
		r.draft.Spec.Name = baseName(r.step.Command[0])
		r.step.Batch.noteLaunchers(strings.Join(r.step.Command, " "))
		return nil, nil
	}
	text, err := scriptText(r.source.ScriptPath, r.source.Script)
	if err != nil {
		return nil, err
	}
	r.draft.Spec.Name = baseName(r.source.ScriptPath)
	r.step.Script = &Script{Name: r.draft.Spec.Name}
	r.step.Batch.noteLaunchers(text)
	return r.readDirectives(text)
}

// baseName names a job after its program, whatever bytes the file's name holds.
func baseName(file string) string {
	name := strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return '_'
		}
		return c
	}, path.Base(file))
	return strings.ToValidUTF8(name[:min(len(name), maxName)], "")
}

func (r *request) apply(u use) error {
	if u.value == "" && u.option.Arg != "" {
		if u.layer != sbatchLine || slices.Contains([]string{argCount, argSize, argTime}, u.option.Arg) {
			return fmt.Errorf("the value is empty; give %s, or leave the option out", u.option.Arg)
		}
		r.ignore(u, "its value is empty")
		return nil
	}
	set := u.option.set
	if r.inWorkflow && u.option.narrow != nil {
		set = u.option.narrow
	}
	err := set(r, u)
	if err != nil && u.layer != flag && !u.option.Repeat && placeholder.MatchString(u.value) {
		return errPlaceholder(u.value)
	}
	return err
}

func (r *request) ignore(u use, why string) {
	r.remarks = append(r.remarks, remark{u.line, u.place + ": " + why})
}

// settleTasks lets --each-line decide how many tasks there are.
func (r *request) settleTasks() error {
	if !r.eachLine.given() {
		if r.array.given() && r.step.Array == nil {
			return r.array.wrap(fmt.Errorf("%q has no indexes; write them first, as in 0-99%s, or add --each-line", r.array.value, r.array.value))
		}
		return nil
	}
	if r.step.Array != nil {
		return r.array.wrap(errors.New("--each-line already makes the tasks; drop one of the two, or give only a limit, as in --array %10"))
	}
	file, err := r.file(r.eachLine)
	if err != nil {
		return r.eachLine.wrap(err)
	}
	lines, n, err := r.cache.taskLines(r.source.ReadFile, file)
	if err != nil {
		return r.eachLine.wrap(err)
	}
	r.files.Lines, r.step.Array = lines, Array{{Count: n, Stride: 1}}
	return nil
}

// settleFolder decides whether tasks run in a folder that the site has, or files travel.
func (r *request) settleFolder() error {
	s := &r.step
	if r.chdir.given() && r.send.layer > r.chdir.layer {
		r.ignore(r.chdir, "with --send a task runs in a fresh folder")
		s.Chdir = ""
	}
	sbatch := s.Script != nil && s.Script.Sbatch
	// Only what was written for Souk frees a #SBATCH script from the folder and cluster that it assumes.
	if sbatch && !r.inWorkflow && max(r.send.layer, r.chdir.layer, r.sites.layer) <= sbatchLine {
		s.Chdir = cmp.Or(s.Chdir, path.Clean(r.source.Dir))
		r.draft.Spec.Here = !r.sites.given()
	}
	switch {
	case s.Chdir == "":
		return nil
	case r.send.given():
		return r.send.wrap(errors.New("with --chdir no files travel; drop one of the two"))
	case r.fetch.given() && r.chdir.given():
		return r.fetch.wrap(errors.New("with --chdir no files travel; drop one of the two"))
	case r.fetch.given():
		return r.fetch.wrap(errors.New("a #SBATCH script runs in this folder, so no files travel; add --send or --sites, or drop --fetch"))
	case sbatch && s.Array != nil:
		s.Stdout = cmp.Or(s.Stdout, "slurm-%A_%a.out")
	case sbatch:
		s.Stdout = cmp.Or(s.Stdout, "slurm-%j.out")
	}
	return nil
}

// settleEnv adds --export, of which only the last counts, beneath --env.
func (r *request) settleEnv() error {
	env := map[string]string{}
	for item := range strings.SplitSeq(r.export.value, ",") {
		switch strings.ToUpper(item) {
		case "", "NONE", "NIL":
			continue
		case "ALL":
			r.ignore(r.export, "ALL does not send your environment; name each variable that the job needs with --env")
			continue
		}
		key, value, err := r.variable(item)
		switch {
		case errors.Is(err, errUnset):
			r.ignore(r.export, key+" is not set here")
		case err != nil:
			return r.export.wrap(err)
		default:
			env[key] = value
		}
	}
	maps.Copy(env, r.env)
	for _, key := range slices.Sorted(maps.Keys(env)) {
		r.step.Env = append(r.step.Env, key+"="+env[key])
	}
	return nil
}

func (r *request) settleBatch() error {
	layout, err := r.settleShape()
	if err != nil {
		return err
	}
	r.passToSlurm(layout)
	b := &r.step.Batch
	b.Own = b.Own || b.mustOwn()
	if r.time.given() && r.step.Time == 0 {
		r.ignore(r.time, "a job cannot ask for unlimited time, so the site's default applies")
	}
	return nil
}

// trial is the step with a stand-in for its script, which is not stored yet, so that it can be checked.
func (r *request) trial() *Step {
	s := r.step
	if s.Script != nil {
		s.Script = &Script{Name: s.Script.Name, Body: blob.Inline([]byte(defaultShebang))}
	}
	return &s
}

func (r *request) finish() (Draft, error) {
	d := r.draft
	d.Spec.Steps, d.Steps = []Step{r.step}, []StepFiles{r.files}
	if err := cmp.Or(d.Spec.checkOwn(), r.trial().Check()); err != nil {
		return Draft{}, err
	}
	slices.SortStableFunc(r.remarks, func(a, b remark) int { return cmp.Compare(a.line, b.line) })
	d.Ignore(r.remarkTexts()...)
	return d, nil
}

func (r *request) remarkTexts() (texts []string) {
	for _, m := range r.remarks {
		texts = append(texts, m.text)
	}
	return texts
}
