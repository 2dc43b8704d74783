package job

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	comment  = regexp.MustCompile(`(^|\s)#.*`)
	launcher = regexp.MustCompile(`(?:^|[\s/"'=\[{]|:-)(srun|mpirun|mpiexec(?:\.hydra)?|orterun)(?:$|[\s"'}])`)

	shellKeywords = []string{"if", "then", "elif", "else", "while", "until", "do", "!", "{"}
	// textTools take a launcher's name as mere text, and probes ask whether it is installed.
	textTools = []string{"echo", "printf", "print", "grep", "sed", "awk", "cat", "ls", "man"}
	probes    = []string{"which", "type", "hash"}
)

// noteLaunchers looks in a command or script for srun and MPI's launchers, which take over the whole allocation. It
// errs towards finding one, since a variable or a wrapper may well start it.
func (b *Batch) noteLaunchers(program string) {
	optional := false
	for line := range strings.Lines(program) {
		if !strings.Contains(line, "run") && !strings.Contains(line, "mpiexec") {
			continue
		}
		commands := strings.FieldsFunc(comment.ReplaceAllString(line, ""), func(c rune) bool {
			return strings.ContainsRune(";|&()`", c)
		})
		for _, command := range commands {
			m := launcher.FindStringSubmatch(command)
			if m == nil {
				continue
			}
			words := slices.DeleteFunc(strings.Fields(command), func(w string) bool { return slices.Contains(shellKeywords, w) })
			switch first := path.Base(words[0]); {
			case slices.Contains(probes, first) || strings.Contains(command, "command -v"):
				optional = optional || m[1] == "srun"
			case !slices.Contains(textTools, first):
				b.Own, b.Srun = true, b.Srun || m[1] == "srun"
			}
		}
	}
	// A script that looks for srun first can do without it.
	b.Srun = b.Srun && !optional
}
