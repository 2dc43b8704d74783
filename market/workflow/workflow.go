// Package workflow turns a workflow in YAML, or a job in JSDL, into a job.Draft, and draws a graph in DOT. What an option
// means is left to package job. Files are read through the job.Source alone.
package workflow

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/souk/souk/market/job"
)

// MaxSize bounds the bytes of a workflow, with all its components. A caller need read only one byte more.
const MaxSize = 64 << 20

type format uint8

const (
	scriptFormat format = iota
	yamlFormat
	jsdlFormat
)

// Is reports whether a file is for Read, and not a script for job.Read. The start of the content is enough.
func Is(file string, content []byte) bool { return formatOf(file, content) != scriptFormat }

func formatOf(file string, content []byte) format {
	start, _ := job.DecodeText(content[:min(len(content), 64<<10)])
	start = bytes.TrimSpace(start)
	switch ext := strings.ToLower(path.Ext(file)); {
	case bytes.HasPrefix(start, []byte("#!")):
		return scriptFormat
	case slices.Contains([]string{".yaml", ".yml", ".json"}, ext):
		return yamlFormat
	case ext == ".jsdl", bytes.HasPrefix(start, []byte("<?xml")), bytes.HasPrefix(start, []byte("<")) && bytes.Contains(start, []byte("JobDefinition")):
		return jsdlFormat
	case bytes.HasPrefix(start, []byte("steps:")), bytes.Contains(start, []byte("\nsteps:")):
		return yamlFormat
	}
	return scriptFormat
}

// Read makes a job from the file source.ScriptPath, whose content is source.Script. Flags override the file. Each word of
// source.Command is NAME=VALUE, for one of the workflow's parameters.
func Read(source job.Source) (job.Draft, error) {
	if len(source.Script) > MaxSize {
		return job.Draft{}, fmt.Errorf("%s is over %d MiB; make arrays of the steps that are alike", source.ScriptPath, MaxSize>>20)
	}
	if formatOf(source.ScriptPath, source.Script) == jsdlFormat {
		return readJSDL(source)
	}
	return readYAML(source)
}

// locate returns the absolute path of the source's file. One that is a pipe counts as lying in the working folder.
func locate(source job.Source) string {
	switch file := source.ScriptPath; {
	case file == "/dev/stdin" || strings.HasPrefix(file, "/dev/fd/") || strings.HasPrefix(file, "/proc/self/fd/"):
		return path.Join(source.Dir, path.Base(file))
	case path.IsAbs(file):
		return path.Clean(file)
	default:
		return path.Join(source.Dir, file)
	}
}

// stem names a job after its file.
func stem(file string) string { return strings.TrimSuffix(path.Base(file), path.Ext(file)) }

// place is a line of a file, which is named as the user would from the working folder.
type place struct {
	file string
	line int
}

func (p place) String() string { return p.file + ":" + strconv.Itoa(p.line) }

func (p place) wrap(err error) error { return fmt.Errorf("%s: %w", p, err) }
