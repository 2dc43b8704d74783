package detect

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/drivertest"
)

func TestFind(t *testing.T) {
	const master = "var/lib/gridengine/default/common/act_qmaster"
	type files = map[string]string
	for name, c := range map[string]struct {
		commands, env string
		files         files
		want          string
	}{
		"nothing":        {},
		"settings alone": {env: "SLURM_CONF=/c"},
		"only installed": {"sbatch scontrol qsub qconf pbsnodes oarsub", "", files{
			master: "none\n", "etc/pbs.conf": "PBS_SERVER=CHANGE_THIS_TO_PBS_SERVER_HOSTNAME",
			"etc/oar/oar.conf": "a", "usr/share/oar/oar-common/oar.conf": "a",
		}, ""},
		"Slurm":                {"sbatch", "", files{"etc/slurm/slurm.conf": "x"}, "slurm"},
		"Slurm with a qsub":    {"sbatch qsub pbsnodes", "SLURM_CONF=/c PBS_SERVER=head", nil, "slurm"},
		"Grid Engine":          {"qsub qconf", "", files{master: "head"}, "gridengine"},
		"Grid Engine's module": {"qsub qconf", "SGE_ROOT=/sge SGE_CELL=c", files{"sge/c/common/act_qmaster": "head"}, "gridengine"},
		"PBS's qsub":           {"qsub pbsnodes", "", files{master: "old", "etc/pbs.conf": "PBS_EXEC=/opt/pbs\nPBS_SERVER=head\n"}, "pbs"},
		"Torque":               {"qsub pbsnodes", "", files{"var/spool/torque/server_name": "head"}, "pbs"},
		"OAR":                  {"oarsub", "", files{"etc/oar/oar.conf": "ab", "usr/share/oar/oar-common/oar.conf": "a"}, "oar"},
	} {
		commands := map[string]string{}
		for _, program := range strings.Fields(c.commands) {
			commands[program] = "exit 1"
		}
		if got, found := fake(t, commands, strings.Fields(c.env), c.files).find(); got != c.want || found != (got != "") {
			t.Errorf("%s: got %q, %v", name, got, found)
		}
	}
}

func TestSlurmIsAskedIfOnlyItCanTell(t *testing.T) {
	for words, want := range map[string]bool{
		"Slurmctld(primary) at head is DOWN":                   true,
		"scontrol: error: fetch_config: DNS SRV lookup failed": false,
	} {
		commands := map[string]string{"sbatch": "", "scontrol": drivertest.Fail(1, words)}
		_, found := fake(t, commands, nil, map[string]string{"run/munge/munge.socket.2": ""}).find()
		drivertest.Equal(t, found, nil, want)
	}
}

// fake returns a machine with nothing but these commands, variables and files.
func fake(t *testing.T, commands map[string]string, env []string, files map[string]string) machine {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		drivertest.Equal(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600), nil)
	}
	return machine{command.New(append(env, "PATH="+drivertest.Can(t, commands).Request().Dir)), root}
}

func TestRealClustersThatAreDown(t *testing.T) {
	for want, start := range map[string]func(testing.TB, ...clusters.Option) *clusters.Cluster{
		"slurm": clusters.Slurm, "gridengine": clusters.GridEngine, "oar": clusters.OAR,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			c := start(t, clusters.Nodes(1), clusters.Cores(1))
			c.Controller(t, "kill")
			env := append([]string{"PATH=/usr/bin:/bin"}, c.Env...)
			got, _ := machine{command.New(env), "/"}.find()
			_, err := New(got, lrm.Options{Env: env})
			drivertest.Equal(t, got, err, want)
		})
	}
}

func TestRealCondorTools(t *testing.T) {
	pool := filepath.Join(t.TempDir(), "condor_config")
	drivertest.Equal(t, os.WriteFile(pool, []byte("CONDOR_HOST = 127.0.0.1\n"), 0o600), nil, nil)
	for config, want := range map[string]string{pool: "condor", "ONLY_ENV": ""} {
		got, _ := machine{command.New([]string{"PATH=" + clusters.CondorTools(t), "CONDOR_CONFIG=" + config}), "/"}.find()
		drivertest.Equal(t, got, nil, want)
	}
}

func TestNewSaysWhatIsMissing(t *testing.T) {
	o := lrm.Options{Env: []string{"PATH=" + t.TempDir()}}
	for name, words := range map[string]string{"oar": "oarsub is not on PATH", "lsf": "only for slurm, gridengine, oar, pbs, condor"} {
		if d, err := New(name, o); d != nil || err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, %v", name, d, err)
		}
	}
}
