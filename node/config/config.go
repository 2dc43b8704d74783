// Package config reads and edits a site's settings, which are in HOME/souk.yaml.
//
// The file belongs to the user and need not exist. Load reads it, and fills in the defaults. Edit and Set change single
// keys, for the flags of "souk up" and for a picked port, and leave the user's other lines as they are.
package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// FileName is the name of the file in a home.
const FileName = "souk.yaml"

const maxFileSize = 1 << 20

// Config is a site's settings. Where no default is named, zero leaves the choice to the node or the LRM.
type Config struct {
	// Name defaults to the short host name.
	Name string
	// LRM is auto, the default, or local, slurm, gridengine, oar, pbs, condor or none.
	LRM string
	// Listen is HOST:PORT, or empty for no port. Announce is where others can reach that port, if not there.
	Listen   string
	Announce []string
	// CPUs caps what the site offers. GPUs and MemMB are what a local site has, and have no effect on a cluster.
	CPUs, GPUs, MemMB int
	// Price is per core-hour, and GPUPrice per GPU-hour.
	Price, GPUPrice money.Amount
	// WorkDir is absolute, and defaults to HOME/work. GuestDir, if set, is the like for other accounts than the node's.
	WorkDir, GuestDir string

	// Partitions are those that Souk may use. The first is the default.
	Partitions   []string
	Account, QOS string
	// DefaultTime, and DefaultMemMB for each core, are for tasks that ask for none.
	DefaultTime  time.Duration
	DefaultMemMB int
	// RequestMem is true unless the site forbids asking its LRM for memory.
	RequestMem bool
	// Setup is shell lines to run before any task. An entry may span several lines.
	Setup []string
	// SubmitArgs are added to every submit command.
	SubmitArgs []string
	// ParallelEnv is Grid Engine's environment for several cores on one host.
	ParallelEnv string
	// Poll is the time between looks at the LRM, 5s by default.
	Poll   time.Duration
	Pilots Pilots
	// LostAfter, 15m by default, is how long a site may be out of reach before its work is done elsewhere.
	LostAfter time.Duration
	// Probe is a shell line that judges the site's health. It runs, and the host is looked at, every ProbeEvery, 10s by default.
	Probe      string
	ProbeEvery time.Duration
	// CacheMB, 10 GiB by default, caps the files that the node keeps in case they are needed again.
	CacheMB int

	// Resources is how much the site has of each counted resource. ReserveLead and ReserveMaxTime are as in booking.Config.
	Resources                   map[string]int
	ReserveLead, ReserveMaxTime time.Duration

	// Queues are in the order of the file.
	Queues []Queue
	// Attributes is what the operator says of the site: a bracketed ClassAd of constants, or empty.
	Attributes string
	// Subcontract, true by default, lets the site bid with what it buys from others. Margin is what it adds to their
	// prices, where money.Credit is 100%; the default is 10%.
	Subcontract bool
	Margin      money.Amount
	// Users is the other local accounts that may use the node, and SharedHome the absolute folder that they give as
	// their home.
	Users      map[string]User
	SharedHome string
	// Metrics is the HOST:PORT at which Prometheus may scrape the node, or empty for none.
	Metrics string
	Notify  Notify
}

// User is the terms on which a local account may use the node.
type User struct {
	// RunAs is the account that runs its jobs, by default itself.
	RunAs string
	// Budget, unless nil, bounds what all its jobs cost.
	Budget *money.Amount
}

// Pilots limits the allocations that the node asks its LRM for.
type Pilots struct {
	// MaxQueued, 4 by default, is how many may wait, and Max, 100 by default, how many may exist beside those that run a
	// task of their own.
	MaxQueued, Max int
	// MaxCPUs and MaxTime cap the size of each.
	MaxCPUs int
	MaxTime time.Duration
	// Idle, 20s by default, is how long one stays without work.
	Idle time.Duration
}

func defaults() Config {
	host, _ := os.Hostname()
	return Config{
		Name:        siteName(host),
		LRM:         "auto",
		WorkDir:     "work",
		RequestMem:  true,
		Poll:        5 * time.Second,
		Pilots:      DefaultPilots,
		LostAfter:   15 * time.Minute,
		ProbeEvery:  10 * time.Second,
		CacheMB:     10 << 10,
		Subcontract: true,
		Margin:      money.Credit / 10,
	}
}

var notInName = regexp.MustCompile(`[^a-z0-9_]+`)

// siteName turns a host's name into a valid name for a site.
func siteName(host string) string {
	short, _, _ := strings.Cut(strings.ToLower(host), ".")
	short = notInName.ReplaceAllString(short, "-")
	short = strings.Trim(short[:min(len(short), 32)], "-")
	if job.CheckSiteName(short) != nil {
		return strings.TrimSuffix("site-"+short, "-")
	}
	return short
}

// Load returns the settings of the site in home. An error names the file and the line.
func Load(home string) (Config, error) {
	text, _, err := read(home)
	if err != nil {
		return Config{}, err
	}
	return parse(home, text)
}

func path(home string) string { return filepath.Join(home, FileName) }

func read(home string) (text []byte, exists bool, err error) {
	f, err := os.Open(path(home))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	defer f.Close()
	if text, err = io.ReadAll(io.LimitReader(f, maxFileSize+1)); len(text) > maxFileSize {
		err = fmt.Errorf("%s is larger than 1 MiB, so it cannot be a site's settings", f.Name())
	}
	return text, true, err
}

// DefaultPilots is the limits of a site that sets none, in a simulation too.
var DefaultPilots = Pilots{MaxQueued: 4, Max: 100, Idle: 20 * time.Second}
