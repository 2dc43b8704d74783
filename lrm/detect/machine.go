package detect

import (
	"context"
	"os"
	"path/filepath"
	"slices"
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

// ask runs a command that should answer at once.
func (m machine) ask(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	return m.run.Ask(ctx, name, args...)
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
	_, err := m.ask("scontrol", "ping")
	return !command.Said(err, "DNS SRV lookup failed")
}
