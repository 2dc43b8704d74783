package fleet

import (
	"os"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/test/expect"
)

func runs(command string, env ...string) job.Step {
	return job.Step{Command: []string{command}, Env: env}
}

func TestWhatALocalSiteLacks(t *testing.T) {
	t.Parallel()
	bin, other := t.TempDir(), t.TempDir()
	write(t, bin+"/tool", "")
	write(t, other+"/apptainer", "")
	expect.Must(t, os.WriteFile(bin+"/text", nil, 0o600))
	r := onThisHost(t, func(c *Config, _ *pace) { c.Setup = []string{"PATH=" + bin} })
	_, err := r.environment.get(t.Context())
	expect.Must(t, err)
	contained := job.Batch{Container: "image.sif"}
	for name, c := range map[string]struct {
		step      job.Step
		words     string
		noCommand bool
	}{
		"on the PATH":          {step: runs("tool")},
		"by absolute path":     {step: runs("/bin/sh")},
		"on the step's PATH":   {step: runs("apptainer", "PATH="+other)},
		"perhaps an input":     {step: runs("./absent")},
		"a PATH with a dot":    {step: runs("absent", "PATH=.:"+bin)},
		"a script's argument":  {step: job.Step{Command: []string{"absent"}, Script: &job.Script{}}},
		"inside a container":   {step: job.Step{Command: []string{"absent"}, Env: []string{"PATH=" + other}, Batch: contained}},
		"a folder":             {step: job.Step{Chdir: bin}},
		"not on the PATH":      {runs("sh"), `"sh" on its tasks' PATH`, true},
		"no such path":         {runs(bin + "/absent"), "no program", true},
		"not executable":       {runs("text"), "may run", true},
		"no Apptainer":         {job.Step{Command: []string{"tool"}, Batch: contained}, "apptainer", false},
		"no such folder":       {job.Step{Chdir: bin + "/absent"}, "no folder", false},
		"a file for a folder":  {job.Step{Chdir: bin + "/tool"}, "no folder", false},
		"a terminal's control": {runs("\x1b[2J"), `"\x1b[2J"`, true},
	} {
		got := r.Lacks(t.Context(), &c.step)
		if got == nil {
			got = &negotiation.Refusal{}
		}
		expect.Mentions(t, got.Reason, c.words)
		if got.Final != (c.words != "") || got.NoCommand != c.noCommand {
			t.Errorf("%s: got %+v", name, got)
		}
	}

	write(t, bin+"/sh", "")
	step := runs("sh")
	expect.Equal(t, "just after it is installed", r.Lacks(t.Context(), &step), nil)
}

func TestAClusterIsJudgedOnlyByItsFolders(t *testing.T) {
	staged(t, func(s *stage) {
		step := runs("/only/on/compute/nodes")
		step.Batch.Container = "image.sif"
		expect.Equal(s, "programs", s.Lacks(s.Context(), &step), nil)
		step.Chdir = s.config.WorkDir + "/absent"
		expect.Mentions(s, s.Lacks(s.Context(), &step).Reason, "no folder")

		for range cap(s.probes) {
			defer s.probes.enter()()
		}
		expect.Equal(s, "while the file system hangs", s.Lacks(s.Context(), &step), nil)
	})
}

func TestADataSetMustBeReadable(t *testing.T) {
	staged(t, func(s *stage) {
		dir := s.TempDir()
		write(s, dir+"/file", "")
		expect.Must(s, os.Mkdir(dir+"/shut", 0o400))
		cases := map[string]string{dir: "", dir + "/file": "", dir + "/absent": "no such file", dir + "/file/x": "not a directory", "": "no copy"}
		if os.Geteuid() != 0 {
			cases[dir+"/shut"] = "permission denied"
		}
		for path, words := range cases {
			got := s.Lacks(s.Context(), &job.Step{Data: map[string]job.BySite{"ref": {"elsewhere": dir, s.config.Site: path}}})
			if expect.Equal(s, "refusal of "+path, got != nil && got.Final, words != ""); got != nil {
				expect.Mentions(s, got.Reason, `"ref"`, words)
			}
		}
	})
}

func BenchmarkLacks(b *testing.B) {
	r := onThisHost(b)
	_, err := r.environment.get(b.Context())
	expect.Must(b, err)
	for _, command := range []string{"true", "absent"} {
		b.Run(command, func(b *testing.B) {
			for step := runs(command); b.Loop(); {
				r.Lacks(b.Context(), &step)
			}
		})
	}
}
