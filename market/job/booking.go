package job

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Limits on a Booking.
const (
	MaxParts   = 64
	MaxBarrier = time.Hour
	maxCounted = 16
)

// What a job of several parts gets unless it says otherwise.
const (
	DefaultPartTime = 30 * time.Minute
	DefaultBarrier  = 2 * time.Minute
)

// Booking is what a step has to do with reservations.
type Booking struct {
	// Reservation names the one that the tasks run in.
	Reservation string `msgpack:"reservation,omitempty" json:"reservation,omitempty"`
	// Counted is what each task holds of the resources that sites declare, such as licences.
	Counted map[string]int `msgpack:"counted,omitempty" json:"counted,omitempty"`
	// Parts makes the tasks run at the same time, one for each. Total leaves it to the node to split so many cores into parts.
	Parts []Part `msgpack:"parts,omitempty" json:"parts,omitempty"`
	Total int    `msgpack:"total,omitempty" json:"total,omitempty"`
	// Barrier is how long parts wait for each other.
	Barrier Seconds `msgpack:"barrier,omitempty" json:"barrier_s,omitempty"`

	// The buyer sets these. Preview asks for a calendar in place of a bid, and Slot numbers the booking that a part runs in.
	Preview bool `msgpack:"preview,omitempty" json:"-"`
	Slot    int  `msgpack:"slot,omitempty" json:"-"`
}

// Part is cores at one site. An empty Site is any.
type Part struct {
	Site string `msgpack:"site,omitempty" json:"site,omitempty"`
	CPUs int    `msgpack:"cpus" json:"cpus"`
}

// Together reports whether the step is a co-allocation.
func (b *Booking) Together() bool { return len(b.Parts) > 0 || b.Total > 0 }

// ParseComponents reads "a:16,b:8", "16,8" or "total:24".
func ParseComponents(text string) (parts []Part, total int, err error) {
	for item := range strings.SplitSeq(text, ",") {
		site, cores, named := strings.Cut(strings.TrimSpace(item), ":")
		if !named {
			site, cores = "", site
		}
		n, err := strconv.Atoi(cores)
		if err != nil || n < 1 || n > maxCount || named && site == "" {
			return nil, 0, fmt.Errorf("%.80q is not a number of cores from 1, alone or after a site; write a:16,b:8 or 16,8 or total:24", item)
		}
		parts = append(parts, Part{site, n})
	}
	if !slices.ContainsFunc(parts, func(p Part) bool { return p.Site == "total" }) {
		return parts, 0, checkParts(parts)
	}
	if len(parts) > 1 {
		return nil, 0, errors.New("total:N leaves the parts to Souk, so it stands alone")
	}
	return nil, parts[0].CPUs, nil
}

func checkParts(parts []Part) error {
	if len(parts) > MaxParts {
		return fmt.Errorf("there are %d parts, and the most is %d; make them larger", len(parts), MaxParts)
	}
	return checkEach(parts, func(p Part) error { return cmp.Or(ifSet(p.Site, CheckSiteName), checkRange(p.CPUs, 1, maxCount)) })
}

// ParseCounted adds a list such as "matlab,uplink:200" to some amounts, which may be nil.
func ParseCounted(text string, into map[string]int) (map[string]int, error) {
	if into == nil {
		into = map[string]int{}
	}
	for item := range strings.SplitSeq(text, ",") {
		name, amount, given := strings.Cut(strings.TrimSpace(item), ":")
		if !given {
			amount = "1"
		}
		n, err := parseCount(amount, 1, maxCount)
		if err != nil {
			return nil, err
		}
		into[name] = n
	}
	return into, checkCounted(into)
}

// CheckCountedName refuses what cannot name a counted resource.
func CheckCountedName(name string) error {
	if !isName(name) || len(name) > 32 {
		return fmt.Errorf("%.80q cannot name a resource; use 1 to 32 letters, digits, hyphens and underscores, with no digit or hyphen first", name)
	}
	return nil
}

func checkCounted(counted map[string]int) error {
	if len(counted) > maxCounted {
		return fmt.Errorf("it names more than %d resources", maxCounted)
	}
	return checkEach(slices.Sorted(maps.Keys(counted)), func(name string) error {
		return cmp.Or(CheckCountedName(name), checkRange(counted[name], 1, maxCount))
	})
}

func setComponents(r *request, u use) (err error) {
	b := &r.step.Booking
	b.Parts, b.Total, err = ParseComponents(u.value)
	return err
}

func setBarrier(r *request, u use) error {
	d, err := ParseTime(u.value)
	r.step.Booking.Barrier, r.barrier = InSeconds(d), u
	return err
}

func setReservation(r *request, u use) error {
	r.step.Booking.Reservation = u.value
	return checkLine(u.value, 64)
}

func addCounted(r *request, u use) (err error) {
	r.step.Booking.Counted, err = ParseCounted(u.value, r.step.Booking.Counted)
	return err
}

var errLoneBarrier = errors.New("--barrier is for a job with --components")

// settleParts makes a task of each part.
func (r *request) settleParts() error {
	b, s, begin := &r.step.Booking, &r.shape, r.draft.Spec.Begin
	switch {
	case !b.Together() && b.Barrier > 0:
		return r.barrier.wrap(errLoneBarrier)
	case !b.Together():
		return nil
	case r.inWorkflow:
		return errPartsInWorkflow
	case r.array.given() || r.eachLine.given():
		return errors.New("--components makes a task of each part, so it cannot go with --array or --each-line")
	case s.cpusPerTask+s.ntasks+s.minNodes > 0 || s.memory.given() && s.memory.option.Name != "mem":
		return errors.New("--components gives each part's cores, so it cannot go with --cpus, --ntasks, --nodes or --mem-per-cpu")
	case !begin.IsZero() && begin.Before(r.source.Now):
		return errors.New("--begin: the start is in the past; give a later one, or none for the soonest")
	case b.Total > 0 && len(r.sendEach) > 0:
		return errors.New("--send-each needs to know the parts; list them in --components")
	}
	r.step.SetParts(b.Parts)
	return nil
}

// SetParts gives a co-allocation its parts, and a task for each.
func (s *Step) SetParts(parts []Part) {
	if len(parts) > 0 {
		s.Booking.Parts, s.Booking.Total, s.Array = parts, 0, Array{{Count: len(parts), Stride: 1}}
	}
}

var errPartsInWorkflow = errors.New("--components is for a command or a script, and not for a workflow; chain such jobs with --dependency")

func (s *Step) checkBooking() error {
	b := &s.Booking
	switch {
	case s.Batch.BestEffort && (b.Together() || b.Reservation != ""):
		return errors.New("--best-effort takes idle cores, so it cannot go with --components or --reservation, which hold theirs")
	case !b.Together():
		if b.Barrier > 0 && !b.Preview && b.Slot == 0 {
			return errLoneBarrier
		}
	case s.Name != "":
		return errPartsInWorkflow
	case b.Reservation != "":
		return errors.New("--components books its own cores, so it cannot go with --reservation")
	case s.Tasks() != max(len(b.Parts), 1) || b.Total > 0 && len(b.Parts) > 0 || s.Throttle > 0:
		return errors.New("--components: there must be one task for each part")
	case s.Checkpoint:
		return errors.New("--components cannot go with --checkpoint, since parts that save themselves one by one would not agree")
	case s.Batch.Exclusive || s.Batch.Nodes > 0 || len(s.Batch.Sbatch) > 0:
		return errors.New("--components cannot go with --exclusive or with options that only Slurm knows; for licences use --resource")
	}
	if !(b.Barrier >= 0 && b.Barrier <= InSeconds(MaxBarrier)) {
		return fmt.Errorf("--barrier: the most is %s", FormatTime(MaxBarrier))
	}
	return cmp.Or(
		about("--reservation", checkLine(b.Reservation, 64)),
		about("--resource", checkCounted(b.Counted)),
		about("--components", cmp.Or(checkParts(b.Parts), checkRange(b.Total, 0, maxCount))),
	)
}

// weight bounds what a checked booking adds to its step.
func (b *Booking) weight() int { return len(b.Reservation) + 96*len(b.Parts) + 48*len(b.Counted) }
