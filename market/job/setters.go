package job

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// placeholder matches what a template or a shell was meant to replace.
var placeholder = regexp.MustCompile(`<[A-Za-z_][^<>]*>|\{.*\}|\$[A-Za-z_(]`)

func errPlaceholder(value string) error {
	return fmt.Errorf("%q holds a placeholder or variable, which directives do not expand; write the value itself, or give it as a flag", value)
}

// checkForLRM checks a value that goes to the batch system. A switch has none.
func (u use) checkForLRM() error {
	if u.value == "" {
		return nil
	}
	if u.layer != flag && placeholder.MatchString(u.value) {
		return errPlaceholder(u.value)
	}
	return checkLRMValue(u.value)
}

// noteLiteral warns of a variable in a directive whose value sbatch accepts as it stands.
func (r *request) noteLiteral(u use) {
	switch {
	case u.layer == flag || !strings.Contains(u.value, "$"):
	case u.layer >= fileKey:
		r.ignore(u, "a $ is not expanded here, so the value is taken as written")
	default:
		r.ignore(u, fmt.Sprintf("directives expand no variables, so %q is taken as written", u.value))
	}
}

func parseCount(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
	}
	return n, nil
}

func (u use) switchedOn() (bool, error) {
	if u.value != "" && u.value != "true" && u.value != "false" {
		return false, fmt.Errorf("%q is neither true nor false", u.value)
	}
	return u.value != "false", nil
}

func toggle(field func(*Step) *bool) setter {
	return func(r *request, u use) (err error) {
		*field(&r.step), err = u.switchedOn()
		return err
	}
}

func setExclusive(r *request, u use) error {
	delete(r.demands, u.option.Name)
	if u.layer != sbatchLine || u.value == "" {
		return toggle(func(s *Step) *bool { return &s.Batch.Exclusive })(r, u)
	}
	// These still share the machine with some jobs, which Batch.Exclusive does not.
	if !slices.Contains([]string{"user", "mcs", "topo"}, u.value) {
		return fmt.Errorf("%q is not a kind of sharing; write user, mcs, topo or no value", u.value)
	}
	r.step.Batch.Exclusive = false
	return demand(r, u)
}

func setName(r *request, u use) error {
	r.draft.Spec.Name = u.value
	r.noteLiteral(u)
	return checkLine(u.value, maxName)
}

func setTime(r *request, u use) error {
	d, err := ParseTime(u.value)
	if u.layer == sbatchLine {
		// Slurm rounds a limit up to whole minutes, and a script may rely on it.
		d = (d + time.Minute - 1).Truncate(time.Minute)
	}
	r.time, r.step.Time = u, InSeconds(d)
	return err
}

// cutSite splits [SITE=]VALUE. What cannot be a site's name belongs to the value, as in OAR's "mem>=64".
func cutSite(text string) (site, value string) {
	if site, value, ok := strings.Cut(text, "="); ok && siteName.MatchString(site) {
		return site, value
	}
	return "", text
}

func bySite(field func(*Batch) *BySite) setter {
	return func(r *request, u use) error {
		site := ""
		if u.layer != sbatchLine {
			site, u.value = cutSite(u.value)
		}
		values := field(&r.step.Batch)
		if *values == nil {
			*values = BySite{}
		}
		(*values)[site] = u.value
		return u.checkForLRM()
	}
}

func setContainer(r *request, u use) error {
	r.step.Batch.Container = u.value
	return u.checkForLRM()
}

func setArray(r *request, u use) (err error) {
	r.array = u
	r.step.Array, r.step.Throttle, err = parseArray(u.value)
	return err
}

func addSend(r *request, u use) error {
	r.send = u
	r.files.Send = append(r.files.Send, Path{u.value, r.dir(u), u.place})
	return r.confine(u, u.value)
}

func addSendEach(r *request, u use) error {
	r.send, r.sendEach = u, append(r.sendEach, u)
	return nil
}

func addData(r *request, u use) error {
	if r.step.Data == nil {
		r.step.Data = map[string]BySite{}
	}
	r.step.Data[u.value] = nil
	return CheckDataName(u.value)
}

func setMakes(r *request, u use) error {
	mb, err := parseMegabytes(u.value)
	if mb > MaxMakes>>20 {
		return fmt.Errorf("%q is too much; the most is 1P", u.value)
	}
	r.step.Makes = int64(math.Ceil(mb * (1 << 20)))
	return err
}

func addFetch(r *request, u use) error {
	if r.step.FetchNone = u.value == "none"; r.step.FetchNone {
		r.fetch, r.step.Fetch = use{}, nil
		return nil
	}
	glob := path.Clean(u.value)
	r.fetch = u
	r.step.Fetch = append(r.step.Fetch, glob)
	return checkGlob(glob)
}

// dir is the folder that a relative path in u starts from.
func (r *request) dir(u use) string { return cmp.Or(u.dir, r.source.Dir) }

// confine keeps a path that a workflow names inside the workflow's folder.
func (r *request) confine(u use, name string) error {
	if u.dir == "" || r.source.Root == "" {
		return nil
	}
	return CheckInside(r.source.Root, u.dir, name)
}

// file is the value of u as Source's functions take it.
func (r *request) file(u use) (string, error) {
	if u.dir == "" || u.value == "-" {
		return u.value, nil
	}
	return path.Join(u.dir, u.value), r.confine(u, u.value)
}

// folder makes the value of u absolute.
func (r *request) folder(u use) (string, error) {
	dir := u.value
	switch {
	case u.layer != flag && placeholder.MatchString(dir):
		return "", errPlaceholder(dir)
	case strings.HasPrefix(dir, "~"):
		return "", fmt.Errorf("the ~ in %q is not expanded here; write the whole path", dir)
	case !path.IsAbs(dir):
		dir = path.Join(r.dir(u), dir)
	}
	return path.Clean(dir), checkFolder(dir)
}

func setInto(r *request, u use) (err error) {
	r.draft.Spec.Into, err = r.folder(u)
	return cmp.Or(err, r.confine(u, u.value))
}

func setChdir(r *request, u use) (err error) {
	r.chdir = u
	r.step.Chdir, err = r.folder(u)
	return err
}

func stream(field func(*Step) *string) setter {
	return func(r *request, u use) error {
		if u.layer == sbatchLine && strings.EqualFold(u.value, "none") {
			u.value = "/dev/null"
		}
		*field(&r.step) = u.value
		r.noteLiteral(u)
		return checkLine(u.value, maxPath)
	}
}

var errUnset = errors.New("is not set in your environment; export it, or write KEY=VALUE")

// variable reads KEY=VALUE, or KEY with the user's own value.
func (r *request) variable(text string) (key, value string, err error) {
	key, value, ok := strings.Cut(text, "=")
	if !ok && envName.MatchString(key) {
		if value, ok = r.source.LookupEnv(key); !ok {
			return key, "", fmt.Errorf("%s %w", key, errUnset)
		}
	}
	return key, value, checkVariable(key + "=" + value)
}

func addEnv(r *request, u use) error {
	key, value, err := r.variable(u.value)
	r.env[key] = value
	r.noteLiteral(u)
	return err
}

func setExport(r *request, u use) error {
	r.export = u
	r.noteLiteral(u)
	return nil
}

func setSites(r *request, u use) error {
	r.sites, r.draft.Spec.Sites = u, nil
	if u.layer == sbatchLine {
		if u.value = strings.ToLower(u.value); u.value == "all" {
			return nil
		}
	}
	r.draft.Spec.Sites = splitSites(u.value)
	return checkSites(r.draft.Spec.Sites)
}

func splitSites(text string) (sites []string) {
	for name := range strings.SplitSeq(text, ",") {
		sites = append(sites, strings.TrimSpace(name))
	}
	return sites
}

func narrowSites(r *request, u use) error {
	r.step.Sites = splitSites(u.value)
	return checkSites(r.step.Sites)
}

func narrowRequire(r *request, u use) error {
	r.step.Require = u.value
	return checkExpression(u.value)
}

func setVia(r *request, u use) error {
	r.draft.Via = u.value
	return CheckSiteName(u.value)
}

func setGranularity(r *request, u use) error {
	g := &r.draft.Spec.Granularity
	if *g = Granularity(strings.ToLower(u.value)); *g == "adaptive" {
		*g = Adaptive
	}
	return g.check()
}

func setEstimate(r *request, u use) error {
	r.step.Estimate = map[string]Seconds{}
	for item := range strings.SplitSeq(u.value, ",") {
		site, text := cutSite(strings.TrimSpace(item))
		d, err := ParseTime(text)
		if err != nil {
			return err
		}
		if d == 0 {
			return fmt.Errorf("%q is no estimate; give a time above zero, as in 70s", item)
		}
		r.step.Estimate[site] = InSeconds(d)
	}
	return nil
}

func setDependency(r *request, u use) (err error) {
	r.draft.Spec.After, err = parseDependencies(u.value)
	return err
}

func setRetries(r *request, u use) (err error) {
	r.step.Retries, err = parseCount(u.value, 0, maxRetries)
	return err
}
