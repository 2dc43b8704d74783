package command

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Only the variables named here reach a batch system's commands. The rest may be secrets, may change what a command
// does or prints (SBATCH_*, SQUEUE_*), or may describe a job that the node was started in (SLURM_JOB_*).
var (
	// identity is about the account, and holds in its jobs too.
	identity = []string{"HOME", "USER", "LOGNAME", "SHELL"}
	// settings lead the commands to the cluster, in jobs too.
	settings = []string{
		"SLURM_CONF", "SLURM_CONF_SERVER",
		"SGE_ROOT", "SGE_CELL", "SGE_CLUSTER_NAME", "SGE_QMASTER_PORT", "SGE_EXECD_PORT",
		"OARCONFFILE",
		"PBS_CONF_FILE", "PBS_EXEC", "PBS_SERVER", "PBS_DEFAULT",
		"CONDOR_CONFIG",
	}
	// local may be needed to run the commands on this host, and is kept from jobs.
	local = slices.Concat(ofHost, []string{"KRB5CCNAME", "X509_USER_PROXY", "XDG_RUNTIME_DIR"})
	// ofHost is the part of local that is the same for every account.
	ofHost = []string{"PATH", "LD_LIBRARY_PATH", "TZ", "_CONDOR_SCHEDD_HOST", "_CONDOR_SCHEDD_NAME", "_CONDOR_COLLECTOR_HOST"}
)

// Impersonal reports whether a variable leads to the batch system whichever account has it.
func Impersonal(key string) bool {
	return slices.Contains(settings, key) || slices.Contains(ofHost, key)
}

// Runner runs the commands of a batch system.
type Runner struct {
	env       []string
	maxOutput int
	user      Memo[string]
}

// New returns a Runner that takes what it allows from env, or from this process's environment if env is nil.
func New(env []string) *Runner {
	if env == nil {
		env = os.Environ()
	}
	allowed := slices.Concat(identity, settings, local)
	r := &Runner{env: []string{"LC_ALL=C"}, maxOutput: maxOutput}
	for _, pair := range env {
		if key, _, _ := strings.Cut(pair, "="); slices.Contains(allowed, key) {
			r.env = append(r.env, pair)
		}
	}
	return r
}

// With returns a Runner with further KEY=VALUE pairs.
func (r *Runner) With(pairs ...string) *Runner {
	return &Runner{env: slices.Concat(r.env, pairs), maxOutput: r.maxOutput}
}

// Getenv returns a variable as the commands get it.
func (r *Runner) Getenv(key string) string {
	for _, pair := range slices.Backward(r.env) {
		if value, ok := strings.CutPrefix(pair, key+"="); ok {
			return value
		}
	}
	return ""
}

// Find returns the absolute path of a command on the Runner's PATH.
func (r *Runner) Find(name string) (string, error) {
	for _, dir := range filepath.SplitList(r.Getenv("PATH")) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not on PATH", name)
}

// User returns the name of the account that runs the commands. It asks id, because a static program cannot look up an
// account that lives in LDAP.
func (r *Runner) User(ctx context.Context) (string, error) {
	return r.user.Get(ctx, func(ctx context.Context) (string, error) {
		out, err := r.With("PATH="+r.Getenv("PATH")+":/usr/bin:/bin").Ask(ctx, "id", "-un")
		return strings.TrimSpace(out), err
	})
}
