package work

import (
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
)

// Arrived says that a part of a co-allocation has its inputs in place, and waits for a Go.
type Arrived struct {
	Lease LeaseID `msgpack:"lease"`
	Host  string  `msgpack:"host"`
}

// Go starts the part that waits in a lease.
type Go struct {
	Lease LeaseID `msgpack:"lease,omitempty"`
	// At is by the clock of the site that gets it.
	At time.Time `msgpack:"at"`
	// Parts is in order of rank.
	Parts []Placed `msgpack:"parts"`
}

// Placed is where a part runs.
type Placed struct {
	Site string `msgpack:"site"`
	Host string `msgpack:"host"`
	CPUs int    `msgpack:"cpus"`
}

// MaxLate is how long after a Go's time a part may still start.
const MaxLate = 900 * time.Millisecond

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$`)

// IsHost reports whether a name is safe to hand to other parts, which may put it in a command.
func IsHost(name string) bool { return hostName.MatchString(name) }

// Check refuses a Go that no honest buyer sends.
func (g *Go) Check() error {
	odd := func(p Placed) bool { return job.CheckSiteName(p.Site) != nil || !IsHost(p.Host) || p.CPUs < 1 }
	if len(g.Parts) > job.MaxParts || slices.ContainsFunc(g.Parts, odd) || g.At.Year() > 9000 {
		return errors.New("a list of hosts is malformed")
	}
	return nil
}
