package detect

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/lrm/command"
)

// machine is an environment and the files under a root.
type machine struct {
	run  *command.Runner
	root string
}

func (m machine) sets(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return m.run.Getenv(key) != "" })
}

// size is that of a file, or -1 if there is none.
func (m machine) size(path string) int64 {
	info, err := os.Stat(filepath.Join(m.root, path))
	if err != nil {
		return -1
	}
	return info.Size()
}

func (m machine) holds(paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return m.size(path) >= 0 })
}

// text returns a file's text without the space around it, or "" if it cannot be read.
func (m machine) text(path string) string {
	data, _ := os.ReadFile(filepath.Join(m.root, path))
	return strings.TrimSpace(string(data))
}

// qsubIsBeside reports whether the first qsub on PATH comes with a command, which tells Grid Engine's from PBS's.
func (m machine) qsubIsBeside(name string) bool {
	qsub, _ := m.run.Find("qsub")
	_, err := os.Stat(filepath.Join(filepath.Dir(qsub), name))
	return err == nil
}

// try runs a command that should answer at once.
func (m machine) try(name string, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	_, err := m.run.Ask(ctx, name, args...)
	return err
}

func (m machine) hasSlurm() bool {
	if m.sets("SLURM_CONF", "SLURM_CONF_SERVER") || m.holds("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf") {
		return true
	}
	// The file may be wherever the site built Slurm to look, or come from a server that DNS names. Only Slurm can tell,
	// and that is worth asking if its authentication runs here.
	if !m.holds("/run/munge/munge.socket.2", "/var/run/munge/munge.socket.2", "/run/slurm/sack.socket") {
		return false
	}
	err := m.try("scontrol", "ping")
	return !command.Said(err, "DNS SRV lookup failed")
}

func (m machine) hasGridEngine() bool {
	// Debian's commands need no settings, and name no master, or "none", until they are given one.
	cell := filepath.Join(cmp.Or(m.run.Getenv("SGE_ROOT"), "/var/lib/gridengine"), cmp.Or(m.run.Getenv("SGE_CELL"), "default"))
	master := m.text(filepath.Join(cell, "common/act_qmaster"))
	return m.qsubIsBeside("qconf") && master != "" && master != "none"
}

func (m machine) hasOAR() bool {
	// Only OAR's own account can read the file, and its commands fail alike when unconfigured and when the database is
	// down. But the packaged file has no password, so one that is in use differs from it in size.
	size := m.size(cmp.Or(m.run.Getenv("OARCONFFILE"), "/etc/oar/oar.conf"))
	return size > 0 && size != m.size("/usr/share/oar/oar-common/oar.conf")
}

var pbsServer = regexp.MustCompile(`(?m)^\s*PBS_(?:SERVER|PRIMARY)=(\S+)`)

func (m machine) hasPBS() bool {
	server := cmp.Or(
		m.run.Getenv("PBS_SERVER"), m.run.Getenv("PBS_DEFAULT"),
		command.Last(pbsServer, m.text(cmp.Or(m.run.Getenv("PBS_CONF_FILE"), "/etc/pbs.conf"))),
		m.text("/var/spool/torque/server_name"), m.text("/var/lib/torque/server_name"), m.text("/var/spool/pbs/server_name"),
	)
	return m.qsubIsBeside("pbsnodes") && server != "" && !strings.HasPrefix(server, "CHANGE_THIS")
}

func (m machine) hasCondor() bool {
	// This reads the configuration, and calls no daemon.
	err := m.try("condor_config_val", "COLLECTOR_HOST")
	return !command.Said(err, "Not defined", "condor_config source")
}
